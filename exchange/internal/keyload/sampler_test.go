package keyload

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

func message(key string, parts, size int) msglog.KeyedMessage {
	return msglog.KeyedMessage{Key: []byte(key), Hash: keyspace.HashOf([]byte(key), parts), PayloadSize: size}
}

// sampled returns the summary after some seconds, in each of which the batch has come so many times.
func sampled(parts int, seed uint64, batch []msglog.KeyedMessage, repeats int) *bsonproto.KeyLoad {
	s := New(parts, seed)
	for second := range int64(keptPeriods + 3) {
		for range repeats {
			s.Add(batch)
		}
		s.Tick(keyspace.All(), time.Unix(second, 0))
	}
	return s.Summary()
}

func TestTheSampleHalvesASkewedLoad(t *testing.T) {
	t.Parallel()
	var batch []msglog.KeyedMessage
	var total float64
	for i := range 2000 {
		size := 10 + 20000/(i+10)
		batch, total = append(batch, message(fmt.Sprint("k", i), 0, size)), total+float64(size)
	}
	for seed := range uint64(20) {
		summary := sampled(0, seed, batch, 5)
		load := keyspace.Load(summary.Slices)
		var next int64
		for _, s := range load {
			if s.From != next || s.IsEmpty() || s.BytesPerSecond > load.Rate()/8 {
				t.Fatalf("seed %d: the slice %+v follows %d", seed, s, next)
			}
			next = s.To
		}
		half, moved := load.Half(), 0.0
		for _, m := range batch {
			if half.Contains(m.Hash.Point()) {
				moved += float64(m.PayloadSize) / total
			}
		}
		if next != bsonproto.KeyPoints || math.Abs(moved-0.5) > 0.1 || math.Abs(load.Rate()/total/5-1) > 0.02 || summary.Hottest != nil {
			t.Errorf("seed %d: a split moves %.2f of the load, by %+v", seed, moved, summary)
		}
	}
}

func TestTheHottestOrderingKeyIsNamedAndHasItsOwnSlice(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", 100)
	for key, want := range map[string]string{"eu": `"eu"`, "\x1b[2J\n\xff": `"\x1b[2J\n\xff"`, "": `""`, long: `"` + long[:64] + `"...`} {
		for _, size := range []int{0, 100} {
			var batch []msglog.KeyedMessage
			for i := range 500 { // The keys come in turn, which a fixed stride could miss.
				batch = append(batch, message(fmt.Sprint(key, ".", i), 1, size), message(fmt.Sprint("other", i), 1, size))
			}
			summary := sampled(1, 1, batch, 4)
			hot, load := summary.Hottest, keyspace.Load(summary.Slices)
			if hot == nil || hot.Key != want || math.Abs(hot.Share-0.5) > 0.07 || len(load) > 2*loadParts+1 {
				t.Fatalf("%q: got %+v in %d slices", key, hot, len(load))
			}
			if alone := load.In(bsonproto.KeyRange{From: hot.Point, To: hot.Point + 1}); math.Abs(alone.Rate()/load.Rate()-hot.Share) > 1e-9 {
				t.Errorf("%q: its point has %v", key, alone)
			}
		}
	}
}

func TestASummaryIsOfWholeSecondsWithTheSameKeys(t *testing.T) {
	t.Parallel()
	s, m := New(0, 1), message("k", 0, 100)
	narrow := bsonproto.KeyRange{From: m.Hash.Point(), To: m.Hash.Point() + 1}
	for i, step := range []struct {
		messages      int
		keys, summary bsonproto.KeyRange
		seconds       int
		rate          float64
	}{
		{9, keyspace.All(), bsonproto.KeyRange{}, 0, 0},
		{1, keyspace.All(), keyspace.All(), 1, 100},
		{3, keyspace.All(), keyspace.All(), 2, 200},
		{9, narrow, keyspace.All(), 2, 200},
		{6, narrow, narrow, 1, 600},
		{0, narrow, narrow, 2, 300}, {0, narrow, narrow, 3, 200}, {0, narrow, narrow, 4, 150}, {0, narrow, narrow, 5, 120},
		{0, narrow, narrow, 5, 0},
	} {
		for range step.messages {
			s.Add([]msglog.KeyedMessage{m})
		}
		s.Tick(step.keys, time.Unix(int64(i), 0))
		got := s.Summary()
		if load := keyspace.Load(got.Slices); got.KeyRange != step.summary || got.Seconds != step.seconds || load.Rate() != step.rate || !load.Half().IsEmpty() {
			t.Errorf("second %d: got %+v", i, got)
		}
	}
}

func TestCountingAllocatesNothing(t *testing.T) {
	s, batch := New(0, 1), make([]msglog.KeyedMessage, 1000)
	s.Add(batch)
	if allocations := testing.AllocsPerRun(100, func() { s.Add(batch) }); allocations > 0 || len(s.samples) > maxSamples {
		t.Errorf("%v allocations, and %d samples", allocations, len(s.samples))
	}
}

func BenchmarkAdd(b *testing.B) {
	s, batch := New(0, 1), make([]msglog.KeyedMessage, 1000)
	for b.Loop() {
		s.Add(batch)
	}
}
