package ids

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/varints"
)

// An ID enters the log with its message. Soon after, the leader writes it again in an update, with those of the other
// batches since the last one: the tail. Each update names earlier ones, so a next leader reads only that chain and the tail.

// Summary is all that the replicas know of the IDs. The checkpoint's format fixes the fields' names.
type Summary struct {
	// Clock and Count are those of the last update.
	Clock, Count int64
	// From is the index of the log before which no update is needed, or 0 if none is.
	From int64
	// Heads are the indexes of the updates that no later one names.
	Heads []int64
	// Tail is the index of the first batch whose IDs are in no update, or 0. TailOffset counts the messages before it.
	Tail, TailOffset int64
}

// IsEmpty reports whether the log has no IDs.
func (s *Summary) IsEmpty() bool { return s.From == 0 && s.Tail == 0 }

// Bytes returns about what the IDs take in updates.
func (s *Summary) Bytes() int64 { return s.Count * entrySize }

// AddBatch takes a batch with IDs, given its index and the number of messages before it.
func (s *Summary) AddBatch(index, offset int64) {
	if s.Tail == 0 {
		s.Tail, s.TailOffset = index, offset
	}
}

// Apply takes the change in the log's entry of an index.
func (s *Summary) Apply(c Change, index int64) {
	s.Clock, s.Count = c.Clock, c.Count
	s.From = max(cmp.Or(s.From, index), c.From)
	s.Heads = append(slices.DeleteFunc(s.Heads, func(head int64) bool { return slices.Contains(c.Earlier, head) }), index)
	if c.Count == 0 {
		s.From, s.Heads = 0, nil
	}
	if c.EndsTail {
		s.Tail, s.TailOffset = 0, 0
	}
}

// Change is what an update does to a [Summary].
type Change struct {
	// Clock is the time at which it was written, and Count the number of IDs that the leader had then.
	Clock, Count int64
	// From raises the summary's.
	From int64
	// Earlier are the summary's heads as the leader knew them. It knows an update's index only once that is applied.
	Earlier []int64
	// EndsTail says that the IDs of all earlier batches are now in updates.
	EndsTail bool
}

// Update is one record's change to the IDs. It is also a piece of a move, in which only its clock and its blocks count.
type Update struct {
	Change
	// Keys is the range outside which the IDs of all earlier updates are dropped.
	Keys   bsonproto.KeyRange
	Blocks []*Block
}

// ReadCost returns what it costs a next leader to read an update of this size, in bytes. That includes finding it.
func ReadCost(size int) int64 { return int64(size) + 16<<10 }

// Encode returns u in varints, apart from the entries.
func (u *Update) Encode() []byte {
	const numbersPerBlock, otherNumbers = 5, 7
	size, endsTail := (otherNumbers+len(u.Earlier))*binary.MaxVarintLen64, int64(0)
	for _, block := range u.Blocks {
		size += numbersPerBlock*binary.MaxVarintLen64 + len(block.entries)*entrySize
	}
	if u.EndsTail {
		endsTail = 1
	}
	b := varints.Append(make([]byte, 0, size), u.Clock, u.Count, u.From, endsTail, int64(len(u.Earlier)))
	b = varints.Append(varints.Append(b, u.Earlier...), u.Keys.From, u.Keys.To)
	for _, block := range u.Blocks {
		b = varints.Append(b, u.Clock-block.Added, block.base.Exchange, block.base.Offset, block.base.Micros, int64(len(block.entries)))
		for _, e := range block.entries {
			b = binary.BigEndian.AppendUint64(b, e.id.high)
			b = binary.BigEndian.AppendUint64(b, uint64(e.id.low)<<32|uint64(e.id.point))
			b = binary.BigEndian.AppendUint64(b, uint64(e.offset)<<32|uint64(e.micros))
		}
	}
	return b
}

// MaxNumber bounds the numbers in an update, so that no sum of them overflows.
const MaxNumber = math.MaxInt64 >> 8

func readChange(r *varints.Reader) Change {
	c := Change{Clock: r.Below(MaxNumber), Count: r.Below(MaxNumber), From: r.Below(MaxNumber), EndsTail: r.Below(2) == 1}
	for range r.Below(int64(r.Left()) + 1) {
		c.Earlier = append(c.Earlier, r.Below(MaxNumber))
	}
	return c
}

// ParseChange decodes as much of an update as a [Summary] needs.
func ParseChange(b []byte) (Change, error) {
	r := varints.NewReader(b)
	return readChange(r), r.Err()
}

// ParseUpdate decodes what [Update.Encode] wrote. The result shares no memory with b.
func ParseUpdate(b []byte) (Update, error) {
	r := varints.NewReader(b)
	u := Update{Change: readChange(r), Keys: bsonproto.KeyRange{From: r.Number(), To: r.Number()}}
	for r.Left() > 0 {
		block := &Block{Added: u.Clock - r.Below(MaxNumber), base: Place{r.Below(MaxNumber), r.Below(MaxNumber), r.Number()}}
		entries := r.Bytes(r.Below(BlockIDs+1) * entrySize)
		block.entries = make([]entry, 0, len(entries)/entrySize)
		for e := range slices.Chunk(entries, entrySize) {
			word := func(at int) uint32 { return binary.BigEndian.Uint32(e[at:]) }
			block.entries = append(block.entries, entry{ID{binary.BigEndian.Uint64(e), word(8), word(12)}, word(16), word(20)})
		}
		u.Blocks = append(u.Blocks, block)
	}
	return u, r.Err()
}

// Pack splits blocks into runs that each make an update of about 100 KiB at most.
func Pack(blocks []*Block) (runs [][]*Block) {
	const perHeader = 2 // A block's header takes no more than so many IDs.
	for len(blocks) > 0 {
		n := 1
		for size := blocks[0].Len(); n < len(blocks) && size+perHeader+blocks[n].Len() <= BlockIDs; n++ {
			size += perHeader + blocks[n].Len()
		}
		runs, blocks = append(runs, blocks[:n]), blocks[n:]
	}
	return runs
}
