package balance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// modelKeys is the number of a keyedModel's keys, which are spread evenly over the key space.
const modelKeys = 128

// keyedModel is a queue that carries out each decision at once.
type keyedModel struct {
	t      *testing.T
	limits Limits
	rates  [modelKeys]float64
	// noise is how far each key's sampled rate may be from its true one, as a share. cpuPerByte gives a host's load.
	noise, cpuPerByte float64
	random            *rand.Rand
	keys              bsonproto.KeyMap
	lastID            int
	memory            KeyMemory
	now               time.Duration
}

func newKeyedModel(t *testing.T, limits Limits) *keyedModel {
	limits.AfterScaleOut, limits.BeforeScaleIn = 5*time.Second, 20*time.Second
	return &keyedModel{t: t, limits: limits, noise: 0.1, random: rand.New(rand.NewPCG(1, 2)), keys: keyspace.NewMap(1), lastID: 1}
}

// spread gives the keys from first, and below end, even shares of a rate.
func (m *keyedModel) spread(first, end int, rate float64) {
	for key := first; key < end; key++ {
		m.rates[key] = rate / float64(end-first)
	}
}

func (m *keyedModel) sample(h bsonproto.KeyHome, noise float64) Range {
	const width = bsonproto.KeyPoints / modelKeys
	r := Range{Keys: h.KeyRange, Exchange: Exchange{ID: h.Exchange, Host: fmt.Sprint("host", h.Exchange)}}
	hottest := bsonproto.HotKey{}
	for key := h.From / width; key < h.To/width; key++ {
		rate := m.rates[key] * (1 + noise*(2*m.random.Float64()-1))
		if n := len(r.Load); n > 0 && (rate == 0 && r.Load[n-1].BytesPerSecond == 0 || key%2 == 1 && rate < 5 && r.Load[n-1].BytesPerSecond < 5) {
			r.Load[n-1].To, r.Load[n-1].BytesPerSecond = (key+1)*width, r.Load[n-1].BytesPerSecond+rate
		} else {
			r.Load = append(r.Load, bsonproto.KeySlice{KeyRange: bsonproto.KeyRange{From: key * width, To: (key + 1) * width}, BytesPerSecond: rate})
		}
		if rate > hottest.Share {
			hottest = bsonproto.HotKey{Key: fmt.Sprintf(`"k%d"`, key), Point: key * width, Share: rate}
		}
	}
	r.Rate = r.Load.Rate()
	r.CPU = min(r.Rate*m.cpuPerByte, 100)
	if hottest.Share > r.Rate/16 {
		hottest.Share /= r.Rate
		r.Hottest = &hottest
	}
	return r
}

// run returns the steps and events of so many seconds.
func (m *keyedModel) run(seconds int) (steps []string) {
	for range seconds {
		m.now += time.Second
		s := KeySample{At: m.now, Version: m.keys.Version, Limits: m.limits}
		for _, h := range m.keys.Homes {
			s.Ranges = append(s.Ranges, m.sample(h, m.noise))
		}
		var d KeyDecision
		d, m.memory = DecideKeys(m.memory, s)
		for _, hot := range d.HotKeys {
			steps = append(steps, "hot "+hot.Key)
		}
		switch {
		case d.AtMaximum != "":
			steps = append(steps, "blocked")
		case d.Split:
			source := s.Ranges[max(slices.IndexFunc(s.Ranges, func(r Range) bool { return r.ID == d.Partner }), 0)]
			m.lastID++
			steps = append(steps, m.move("split", bsonproto.KeyMove{KeyRange: source.Load.Half().KeyRange, Source: source.ID, Target: m.lastID}))
		case d.Retire != 0:
			steps = append(steps, m.move("merge", bsonproto.KeyMove{KeyRange: keyspace.RangeOf(m.keys, d.Retire), Source: d.Retire, Target: d.Partner}))
		case d.Shift != nil:
			steps = append(steps, m.move("shift", *d.Shift))
		}
	}
	return steps
}

func (m *keyedModel) move(kind string, move bsonproto.KeyMove) string {
	const width = bsonproto.KeyPoints / modelKeys
	move.From, move.To = move.From/width*width, move.To/width*width
	begun, err := keyspace.Begin(m.keys, move)
	if err != nil {
		m.t.Fatalf("%s %+v of %+v: %v", kind, move, m.keys, err)
	}
	m.keys = keyspace.Finish(begun)
	return kind
}

func (m *keyedModel) expect(seconds int, want string) {
	m.t.Helper()
	if got := strings.Join(m.run(seconds), " "); got != want {
		m.t.Fatalf("got %q, want %q; the rates are %.0f", got, want, m.trueRates())
	}
}

func (m *keyedModel) trueRates() (rates []float64) {
	for _, h := range m.keys.Homes {
		rates = append(rates, m.sample(h, 0).Rate)
	}
	return rates
}

func TestAKeyedQueueGrowsAndShrinksUnderEachRule(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]Limits{"rate": {Rate: 100}, "mean": {MeanRate: 100}, "CPU": {CPU: 50}} {
		t.Run(name, func(t *testing.T) {
			m := newKeyedModel(t, limits)
			m.cpuPerByte = 0.5
			m.spread(0, 32, 260)
			m.spread(32, modelKeys, 70)
			m.expect(100, "split split split")
			if rates := m.trueRates(); slices.Max(rates) > 100 {
				t.Errorf("the rates are %.0f", rates)
			}
			m.spread(0, modelKeys, 50)
			m.expect(19, "")
			m.expect(100, "merge merge merge")
		})
	}
}

func TestOneSampleSplitsNothingAndSplitsKeepTheCooldown(t *testing.T) {
	t.Parallel()
	m := newKeyedModel(t, Limits{Rate: 100})
	m.spread(0, modelKeys, 1000)
	m.expect(1, "")
	m.spread(0, modelKeys, 80)
	m.expect(1, "")
	m.spread(0, modelKeys, 1000)
	m.expect(2, "split")
	m.expect(5, "")
	m.expect(1, "split")
}

func TestTheBoundsOfAKeyedQueueHoldWhateverItsLoad(t *testing.T) {
	t.Parallel()
	m := newKeyedModel(t, Limits{Rate: 100, Min: 3, Max: 4})
	m.spread(0, modelKeys, 10)
	m.expect(50, "split split")
	m.spread(0, modelKeys, 2000)
	m.expect(100, "split blocked")
	m.limits.Min, m.limits.Max = 1, 2
	m.expect(50, "merge merge blocked")
}

func TestAHotKeyIsNamedOnceAndOnlyItsNeighboursMove(t *testing.T) {
	t.Parallel()
	for others, want := range map[float64]string{0: `hot "k64"`, 8: `hot "k64"`, 60: `hot "k64" split split`} {
		m := newKeyedModel(t, Limits{Rate: 100, Max: 16})
		m.spread(0, modelKeys, others)
		m.rates[64] = 300
		m.expect(200, want)
		if slices.Max(m.trueRates()) > 310 {
			t.Errorf("with %v, the rates are %.0f", others, m.trueRates())
		}
		m.rates[64] = 0
		m.run(70)
		if len(m.keys.Homes) != 1 {
			t.Errorf("with %v, %+v are left", others, m.keys.Homes)
		}
		m.rates[64] = 300
		m.expect(200, want)
	}
}

func TestAKeyThatHoversAroundTheLimitIsOneEpisode(t *testing.T) {
	t.Parallel()
	m := newKeyedModel(t, Limits{Rate: 100})
	m.rates[3] = 100
	m.expect(500, `hot "k3"`)
}

func TestANeighbourWithRoomSparesAnExchange(t *testing.T) {
	t.Parallel()
	m := newKeyedModel(t, Limits{Rate: 100})
	m.spread(0, modelKeys, 150)
	m.expect(10, "split")
	m.spread(0, modelKeys, 3)
	m.spread(0, 48, 110)
	m.expect(100, "shift")
}

func TestAtTheMaximumTheRangesFollowTheLoad(t *testing.T) {
	t.Parallel()
	m := newKeyedModel(t, Limits{Rate: 100, Max: 4})
	m.spread(0, modelKeys, 300)
	m.expect(50, "split split split")
	m.spread(0, modelKeys, 20)
	m.spread(0, 24, 280)
	steps := m.run(200)
	if rates := m.trueRates(); slices.Max(rates) > 100 || len(rates) != 4 {
		t.Errorf("after %v, the rates are %.0f", steps, rates)
	}
	m.expect(100, "")
}

func TestAnySteadyLoadComesToRest(t *testing.T) {
	t.Parallel()
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := newKeyedModel(t, []Limits{{Rate: 100}, {MeanRate: 100}, {CPU: 50}}[seed%3])
		m.limits.Max, m.cpuPerByte, m.noise = 2+random.IntN(8), 0.5, 0.02
		for range 2 {
			m.spread(0, modelKeys, 300*random.Float64())
			for range random.IntN(5) {
				m.rates[random.IntN(modelKeys)] = 200 * random.Float64()
			}
			m.run(250)
			moves := slices.DeleteFunc(m.run(80), func(step string) bool { return step == "blocked" || strings.HasPrefix(step, "hot") })
			if len(moves) > 1 { // Noise may yet take a range over a limit that it was close to.
				t.Errorf("seed %d: %v, and the rates are %.0f", seed, moves, m.trueRates())
			}
		}
	}
}
