package balance

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
	"time"
)

const (
	simulatedLimit = 10e6
	simulatedHosts = 100
	startUpSeconds = 3
)

// simulation plays the Monitor and its cluster. Each sample is off by up to 10% for every publisher.
type simulation struct {
	t         *testing.T
	random    *rand.Rand
	limits    Limits
	memory    Memory
	now       int64
	exchanges []*Exchange // an epoch is the second of its start
	actions   int
	sampled   []Publisher // the memory of a sample's publishers, which each step uses again
}

func newSimulation(t *testing.T, limits Limits, publishers int, rate func(i int, r *rand.Rand) float64) *simulation {
	limits.Min, limits.Max = max(limits.Min, 1), simulatedHosts
	limits.AfterScaleOut, limits.BeforeScaleIn = 2*time.Second, 10*time.Second
	first := &Exchange{Epoch: 1, Open: true}
	s := &simulation{t: t, random: rand.New(rand.NewPCG(1, 2)), limits: limits, now: 10, exchanges: []*Exchange{first}}
	s.sampled = make([]Publisher, publishers)
	for i := range publishers {
		first.Add(Publisher{ID: fmt.Sprint(i), Rate: rate(i, s.random)})
	}
	return s
}

func (s *simulation) step() {
	s.now++
	sample := Sample{At: time.Duration(s.now) * time.Second, Limits: &s.limits}
	free := s.sampled
	for _, x := range s.exchanges {
		x.Open = !x.Retiring && s.now >= x.Epoch+startUpSeconds
		seen := &Exchange{Epoch: x.Epoch, Open: x.Open, Retiring: x.Retiring, Publishers: free[:0:len(x.Publishers)]}
		free = free[len(x.Publishers):]
		for _, p := range x.Publishers {
			p.Rate *= 0.9 + 0.2*s.random.Float64()
			seen.Add(p)
		}
		sample.Exchanges = append(sample.Exchanges, seen)
	}
	var d Decision
	d, s.memory = Decide(s.memory, sample)
	for _, m := range append(Evacuate(sample.Exchanges), d.Moves...) {
		from, to := s.exchange(m.From), s.exchange(m.To)
		i := slices.IndexFunc(from.Publishers, func(p Publisher) bool { return p.ID == m.Publisher })
		if i < 0 || !to.Open || from == to {
			s.t.Fatalf("second %d: impossible move %+v", s.now, m)
		}
		transfer(from, i, to, m.Reason)
		to.Publishers[len(to.Publishers)-1].Pinned = false
		s.actions++
	}
	s.exchanges = slices.DeleteFunc(s.exchanges, func(x *Exchange) bool { return x.Retiring && len(x.Publishers) == 0 })
	if d.ScaleOut {
		s.exchanges = append(s.exchanges, &Exchange{Epoch: s.now})
		s.actions++
	}
	if d.Retire != 0 {
		s.exchange(d.Retire).Retiring = true
		s.actions++
	}
}

func (s *simulation) exchange(epoch int64) *Exchange {
	return s.exchanges[slices.IndexFunc(s.exchanges, func(x *Exchange) bool { return x.Epoch == epoch })]
}

// settle runs until nothing has happened for calm seconds, which must begin within the deadline.
func (s *simulation) settle(deadline, calm int64) {
	s.t.Helper()
	start := s.now
	last := start
	for s.now-last < calm {
		before := s.actions
		s.step()
		if s.actions != before {
			last = s.now
		}
		if last-start > deadline {
			s.t.Fatalf("still acting after %d s, with %d Exchanges", last-start, len(s.exchanges))
		}
	}
	s.t.Logf("settled after %d s on %d Exchanges, %d actions so far", last-start, len(s.exchanges), s.actions)
}

func (s *simulation) wantExchanges(least, most int) {
	s.t.Helper()
	if n := len(s.exchanges); n < least || n > most {
		s.t.Errorf("%d Exchanges, want %d to %d", n, least, most)
	}
}

// TestMain lets the heap grow, since the simulations keep little and would otherwise collect garbage all the time.
func TestMain(m *testing.M) {
	debug.SetGCPercent(1000)
	m.Run()
}

func TestSteadyLoadConvergesAndThenShrinks(t *testing.T) {
	for name, limits := range map[string]Limits{
		"publishers": {Publishers: 100, Min: 2},
		"rate":       {Rate: simulatedLimit, Min: 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The traffic fills 80 Exchanges.
			s := newSimulation(t, limits, 10_000, func(_ int, r *rand.Rand) float64 { return r.ExpFloat64() * 0.008 * simulatedLimit })
			s.settle(900, 120)
			s.wantExchanges(80, simulatedHosts)
			for _, x := range s.exchanges {
				if len(x.Publishers) > limits.maxPublishers() || x.Rate > limits.maxRate() {
					t.Errorf("an Exchange is left with %d publishers and %s", len(x.Publishers), perSecond(x.Rate))
				}
			}
			for _, x := range s.exchanges {
				x.Publishers = []Publisher{{ID: fmt.Sprint("straggler ", x.Epoch), Rate: 1000}}
			}
			s.settle(1500, 60)
			s.wantExchanges(2, 2)
		})
	}
}

func TestAwkwardLoadsDoNotFlap(t *testing.T) {
	for _, c := range []struct {
		name      string
		limits    Limits
		shares    []float64
		exchanges int
	}{
		{"too heavy alone", Limits{Rate: simulatedLimit, MeanRate: simulatedLimit}, []float64{3}, 1},
		{"too heavy in company", Limits{Rate: simulatedLimit}, []float64{3, 0.2, 0.2, 0.2, 0.2}, 2},
		{"too heavy for the mean", Limits{MeanRate: simulatedLimit}, []float64{3, 0.2, 0.2, 0.2, 0.2}, 2},
		{"just over half", Limits{Rate: simulatedLimit}, []float64{0.51, 0.51, 0.51, 0.51}, 4},
		{"just over half of the mean", Limits{MeanRate: simulatedLimit}, []float64{0.51, 0.51, 0.51, 0.51}, 3},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newSimulation(t, c.limits, len(c.shares), func(i int, _ *rand.Rand) float64 { return c.shares[i] * simulatedLimit })
			s.settle(120, 3600)
			s.wantExchanges(c.exchanges, c.exchanges)
		})
	}
}
