package lastvalues

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

func batchOf(ttl time.Duration, keys ...string) (batch message.Batch) {
	block := (&message.Attributes{TTL: ttl}).AppendBlock(nil)
	for _, key := range keys {
		batch.AppendWith(block, []byte(key), nil, []byte(key))
	}
	return batch
}

func loaded(parts int) *Index {
	x := NewIndex(parts)
	x.FinishLoad(0)
	return x
}

func all(x *Index) []Value {
	values, _ := x.Page(keyspace.KeyID{}, bsonproto.KeyPoints, math.MaxInt, math.MaxInt64)
	return values
}

func TestKeyIDsNeverChange(t *testing.T) {
	if got := fmt.Sprintf("%x", keyspace.IDOf([]byte("eu.17.paid"), 2).Append(nil)); got != "f6b66bad0ff741619a405174" {
		t.Errorf("got %s", got)
	}
}

func TestATableIsASortedSet(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var got table
	want := map[keyspace.KeyID]Value{}
	for round := range 12 {
		for range 4000 {
			v := Value{point: random.Uint32N(4), fingerprint: random.Uint64N(1000), size: random.Uint32N(100)}
			if random.IntN(10) < 10-3*(round%4) {
				got.set(v)
				want[v.ID()] = v
			} else {
				got.delete(v.ID())
				delete(want, v.ID())
			}
		}
		doomed := func(v Value) bool { return round%3 == 2 && v.point == uint32(round%4) }
		got.deleteFunc(doomed)
		maps.DeleteFunc(want, func(_ keyspace.KeyID, v Value) bool { return doomed(v) })

		sorted := slices.SortedFunc(maps.Values(want), func(a, b Value) int { return a.ID().Compare(b.ID()) })
		var bytes, below int64
		for _, v := range sorted {
			bytes += v.Room()
			if v.point < 2 {
				below++
			}
		}
		if !slices.Equal(slices.Collect(got.from(keyspace.KeyID{Point: 2})), sorted[below:]) || !slices.Equal(slices.Collect(got.from(keyspace.KeyID{})), sorted) ||
			got.count != int64(len(want)) || got.bytes != bytes || got.countBelow(2) != below {
			t.Fatalf("round %d: the table has %d values of %d bytes, and should have %d of %d", round, got.count, got.bytes, len(want), bytes)
		}
	}
}

// history is a log, and the index of a leader that has seen all of it.
type history struct {
	t       *testing.T
	entries []func(*Index)
	leader  *Index
	keys    map[keyspace.KeyID]string
}

func (h *history) next() int64 { return int64(len(h.entries)) + 1 }

func (h *history) add(apply func(*Index)) {
	h.entries = append(h.entries, apply)
	apply(h.leader)
}

func (h *history) update(u Update, batch message.Batch) {
	parsed, err := ParseUpdate(u.Encode())
	if err != nil || !reflect.DeepEqual(parsed, u) {
		h.t.Fatalf("%+v came back as %+v, %v", u, parsed, err)
	}
	entry := h.next()
	h.add(func(x *Index) { x.Apply(entry, parsed, batch) })
}

// traffic adds a few entries, as may come between the making of a record and its place in the log.
func (h *history) traffic(random *rand.Rand) {
	for range random.IntN(4) {
		key, entry := fmt.Sprint(random.IntN(12)), h.next()
		id := keyspace.IDOf([]byte(key), 0)
		h.keys[id] = key
		switch n := random.IntN(20); {
		case n < 11:
			h.add(func(x *Index) { x.ApplyMessages(entry, 1000+entry, batchOf(0, key)) })
		case n < 14: // It comes from another Exchange, and may be of any age.
			h.update(Update{Origins: []wire.Origin{{Exchange: 2, Offset: entry, StoredMicros: 1000 + random.Int64N(entry)}}}, batchOf(0, key))
		case n < 18:
			h.update(Update{Forgotten: []keyspace.KeyID{id}}, message.Batch{})
		case n == 18:
			h.update(Update{PurgeBefore: 1000 + random.Int64N(entry)}, message.Batch{})
		default:
			h.update(Update{KeepOnly: &bsonproto.KeyRange{From: int64(id.Point) / 2, To: bsonproto.KeyPoints}}, message.Batch{})
		}
	}
}

func (h *history) carry(random *rand.Rand) {
	u := Update{CarriedAsOf: h.leader.Applied()}
	oldest := h.leader.Oldest(keyspace.All(), Location{}, h.next(), 3)
	var keys []string
	for _, v := range oldest {
		keys, u.Origins = append(keys, h.keys[v.ID()]), append(u.Origins, wire.Origin{StoredMicros: v.storedMicros})
	}
	h.traffic(random)
	before := all(h.leader)
	h.update(u, batchOf(0, keys...))
	for i, v := range before { // Those that are unchanged move, and nothing else happens.
		if at := slices.Index(oldest, v); at >= 0 {
			before[i].entry, before[i].at = h.next()-1, uint32(at)
		}
	}
	if !slices.Equal(all(h.leader), before) {
		h.t.Fatalf("a carry has left %v, and not %v", all(h.leader), before)
	}
}

func TestANewLeaderFindsTheSameValues(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		h := history{t: t, leader: loaded(0), keys: map[keyspace.KeyID]string{}}
		scanFrom := int64(1)
		for range 20 {
			h.traffic(random)
			h.carry(random)
			// A description, which its leader may not live to finish.
			began, more := h.next(), true
			for from := (keyspace.KeyID{}); more && random.IntN(4) > 0; {
				var page []Value
				page, more = h.leader.Page(from, bsonproto.KeyPoints, 3, math.MaxInt64)
				h.traffic(random)
				if len(page) > 0 {
					h.update(Update{Described: page}, message.Batch{})
					from = page[len(page)-1].ID().Next()
				}
			}
			if !more {
				scanFrom = began
			}
			next := NewIndex(0)
			for _, apply := range h.entries[scanFrom-1:] {
				apply(next)
			}
			next.FinishLoad(0)
			if !slices.Equal(all(next), all(h.leader)) {
				t.Fatalf("seed %d: from entry %d, got %v, and want %v", seed, scanFrom, all(next), all(h.leader))
			}
		}
	}
}

func TestAValueExpiresNeverEarly(t *testing.T) {
	x := loaded(0)
	x.ApplyMessages(1, 0, batchOf(1500*time.Millisecond, "short", "replaced"))
	x.ApplyMessages(2, 0, batchOf(time.Minute, "long"))
	x.ApplyMessages(3, 0, batchOf(0, "replaced"))
	x.ApplyMessages(4, 0, batchOf(math.MaxInt64, "longest"))
	for _, step := range []struct {
		now  time.Duration
		left int64
	}{{1499 * time.Millisecond, 4}, {2 * time.Second, 3}, {59 * time.Second, 3}, {time.Minute, 2}, {100 * 365 * 24 * time.Hour, 2}} {
		x.Expire(step.now.Microseconds())
		if count, _ := x.Total(); count != step.left {
			t.Errorf("after %v, %d values are left", step.now, count)
		}
	}
}

func TestACutUpdateIsRefused(t *testing.T) {
	x := loaded(0)
	x.ApplyMessages(1, 5, batchOf(time.Second, "a"))
	whole := Update{Forgotten: []keyspace.KeyID{{}}, Described: all(x), Origins: []wire.Origin{{Offset: 1}}}.Encode()
	for size := range whole {
		if _, err := ParseUpdate(whole[:size]); err == nil {
			t.Errorf("%d of %d bytes were taken", size, len(whole))
		}
	}
}

func TestAValueTakesUnder60Bytes(t *testing.T) {
	count := 100_000
	if os.Getenv("ROQ_TEST_LONG") != "" {
		count = 1_000_000
	}
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	for _, parts := range []int{0, 1} { // With one part, all keys have the same point.
		before, x := heap(), loaded(parts)
		for n := range count {
			x.ApplyMessages(int64(n+1), 0, batchOf(0, fmt.Sprint("k.", n)))
		}
		each := (heap() - before) / int64(count)
		t.Logf("%d keys with %d parts: %d bytes each", count, parts, each)
		if total, _ := x.Total(); total != int64(count) || each >= 60 {
			t.Errorf("%d values take %d bytes each", total, each)
		}
	}
}
