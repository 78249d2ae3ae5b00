package ids

import (
	"encoding/hex"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/keyspace"
	"github.com/roq-go/roq/internal/protocol/wire"
)

func everyBlock(*Block) bool { return true }

func everyID(ID, Place) bool { return true }

func numbered(h *Hasher, n int) ID {
	var buffer [20]byte
	key := strconv.AppendInt(buffer[:0], int64(n), 10)
	return h.Hash(keyspace.HashOf(key, 0).Point(), key, []byte("id"))
}

func TestTheKeyAndTheIDAreHashedApart(t *testing.T) {
	t.Parallel()
	var h Hasher
	if a, b := h.Hash(1, []byte("ab"), []byte("c")), h.Hash(1, []byte("a"), []byte("bc")); a.high == b.high || a.low == b.low {
		t.Errorf("%x and %x are alike", a, b)
	}
}

// TestATableFollowsItsModel inserts, expires, cuts and copies at random. Some IDs have the same slot, or the same tag too.
func TestATableFollowsItsModel(t *testing.T) {
	t.Parallel()
	random, table, model := rand.New(rand.NewPCG(1, 2)), NewTable(), map[ID]Place{}
	var h Hasher
	pick := func() ID {
		id := numbered(&h, random.IntN(40_000))
		if id.low%16 == 0 {
			id.high |= 1<<tagBits - 1 - 3 // These crowd at the end of a shard, and wrap around.
		}
		return id
	}
	place := Place{Exchange: 1}
	for now := range int64(120) {
		for range random.IntN(2 * BlockIDs / (1 + int(now%7))) {
			place.Offset, place.Micros = place.Offset+1, place.Micros+random.Int64N(1<<22)
			id, stored := pick(), place
			if random.IntN(10) == 0 {
				stored = Place{Exchange: 1}
			}
			want, isKnown := model[id]
			if first, isDuplicate := table.Insert(id, stored, now); first != want || isDuplicate != isKnown {
				t.Fatalf("at %d, %x is at %v (%v), want %v (%v)", now, id, first, isDuplicate, want, isKnown)
			}
			if !isKnown {
				model[id] = stored
			}
		}
		switch blocks := table.Select(everyBlock); random.IntN(5) {
		case 0:
			for _, b := range blocks[:random.IntN(len(blocks)+1)] {
				table.Drop(b, func(id ID, _ Place) bool { delete(model, id); return true })
			}
		case 1:
			from := random.Int64N(bsonproto.KeyPoints)
			for _, b := range blocks {
				table.Drop(b, func(id ID, _ Place) bool { return id.Point() < from })
			}
			maps.DeleteFunc(model, func(id ID, _ Place) bool { return id.Point() < from })
		case 2:
			table = NewTable()
			for _, run := range Pack(slices.Concat(blocks, blocks)) {
				u, err := ParseUpdate((&Update{Change: Change{Clock: now}, Blocks: run}).Encode())
				if err != nil {
					t.Fatal(err)
				}
				for _, b := range u.Blocks {
					table.Add(b)
				}
			}
		}
		if table.Len() != int64(len(model)) {
			t.Fatalf("at %d, the table has %d IDs, want %d", now, table.Len(), len(model))
		}
	}
	for _, b := range table.Select(everyBlock) {
		table.Drop(b, everyID)
	}
	if table.Len() != 0 || table.Bytes() != 0 {
		t.Errorf("an emptied table has %d IDs in %d bytes", table.Len(), table.Bytes())
	}
}

func TestTheLaterOfTwoEntriesCounts(t *testing.T) {
	t.Parallel()
	id := numbered(new(Hasher), 1)
	blockAt := func(now int64) *Block {
		other := NewTable()
		other.Insert(id, Place{1, now, now}, now)
		return other.TakeUnwritten()[0].Part(keyspace.All())
	}
	table, early := NewTable(), blockAt(1)
	table.Add(early)
	table.Add(blockAt(3))
	table.Add(blockAt(2))
	table.Drop(early, everyID)
	if first, _ := table.Insert(id, Place{}, 4); first.Offset != 3 || table.Len() != 1 {
		t.Errorf("it is at %v, among %d IDs", first, table.Len())
	}
}

func TestAnIDTakesUnder40Bytes(t *testing.T) {
	t.Parallel()
	table := NewTable()
	var h Hasher
	for n := 1; n <= 200_000; n++ {
		table.Insert(numbered(&h, n), Place{1, int64(n), 1}, 0)
		if n > 50_000 && table.Bytes() >= int64(40*n) {
			t.Fatalf("%d IDs take %d bytes", n, table.Bytes())
		}
	}
}

func TestAnUpdateKeepsItsBytes(t *testing.T) {
	t.Parallel()
	table := NewTable()
	var h Hasher
	table.Insert(h.Hash(7, []byte("key"), []byte("first")), Place{2, 10, 30}, 4)
	table.Insert(h.Hash(8, []byte("key"), []byte("delayed")), Place{Exchange: 2}, 5)
	u := Update{Change{6, 2, 3, []int64{4, 5}, true}, bsonproto.KeyRange{From: 1, To: 9}, []*Block{table.TakeUnwritten()[0].Part(keyspace.All())}}
	const want = "0c04060204080a02120204143c04" + "944810ebabf7b3ed32894518000000070000000000000000" + "cca705185535a5cf8005052c00000008ffffffff00000000"
	encoded := u.Encode()
	if got := hex.EncodeToString(encoded); got != want {
		t.Errorf("it is encoded as %s", got)
	}
	if got, err := ParseUpdate(encoded); err != nil || !reflect.DeepEqual(got, u) {
		t.Errorf("it is decoded as %+v, %v", got, err)
	}
	for size := range encoded {
		if got, err := ParseUpdate(encoded[:size]); err == nil && len(got.Blocks) > 0 {
			t.Errorf("its first %d bytes are decoded as %+v", size, got)
		}
	}
}

func TestASummaryHasTheUpdatesThatNoneNames(t *testing.T) {
	t.Parallel()
	var s Summary
	s.AddBatch(2, 10)
	s.AddBatch(3, 11)
	s.Apply(Change{Count: 1}, 4)
	s.Apply(Change{Count: 1}, 5)
	s.Apply(Change{Clock: 9, Count: 2, Earlier: []int64{4}}, 6)
	if want := (Summary{Clock: 9, Count: 2, From: 4, Heads: []int64{5, 6}, Tail: 2, TailOffset: 10}); !reflect.DeepEqual(s, want) {
		t.Errorf("it is %+v, want %+v", s, want)
	}
	s.Apply(Change{EndsTail: true}, 7)
	if !s.IsEmpty() || s.Heads != nil {
		t.Errorf("without IDs it is %+v", s)
	}
}

func TestDuplicatesAreListed(t *testing.T) {
	t.Parallel()
	want := []wire.Duplicate{{Index: 1, Exchange: 3, Offset: 9, StoredMicros: 1 << 50}, {Index: 4, Exchange: 2}}
	encoded := EncodeDuplicates(want)
	if got, err := ParseDuplicates(encoded); err != nil || !slices.Equal(got, want) {
		t.Errorf("they are decoded as %v, %v", got, err)
	}
	if _, err := ParseDuplicates(encoded[:len(encoded)-1]); err == nil {
		t.Error("a list that is cut short is decoded")
	}
}

// BenchmarkRemember measures an ID's whole life in a table of four million: its hash, its insertion, its record and its expiry.
func BenchmarkRemember(b *testing.B) {
	const remembered = 4 << 20
	table, n := NewTable(), 0
	var h Hasher
	var batch [BlockIDs]ID
	var blocks []*Block
	addBatch := func() {
		for i := range batch {
			batch[i] = numbered(&h, n+i)
		}
		for i, id := range batch {
			table.Prefetch(batch[:], i)
			n++
			table.Insert(id, Place{1, int64(n), 1}, 0)
		}
		u := Update{Blocks: table.TakeUnwritten()}
		u.Encode()
		blocks = append(blocks, u.Blocks...)
		if n > remembered {
			table.Drop(blocks[0], everyID)
			blocks = blocks[1:]
		}
	}
	for n < remembered {
		addBatch()
	}
	b.ReportAllocs()
	for b.Loop() {
		addBatch()
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*BlockIDs), "ns/ID")
	b.ReportMetric(float64(table.Bytes())/float64(table.Len()), "B/ID")
}
