package ids

import (
	"math"
	"slices"

	"github.com/roq-go/roq/bsonproto"
)

const (
	// BlockIDs is the most IDs that a block has.
	BlockIDs = 1 << positionBits
	// entrySize is what an entry takes, in memory and in a record. blockSize is about what a block takes beside those.
	entrySize, blockSize = 24, 128
	// delayed is the offset in the entry of a delayed message.
	delayed = math.MaxUint32
)

// Block holds the IDs of messages that one Exchange has stored at about the same time. They expire together.
type Block struct {
	// Added is the time of the newest, on the log's clock.
	Added int64
	// The entries count from base, whose offset is 0 while all of them are delayed.
	base    Place
	entries []entry

	// Record says where the log has the block, or is zero if it has only the messages.
	Record Location
	// number is the block's place in its table, or 0. serial counts the blocks that the table had before it.
	number uint32
	serial int64
}

type entry struct {
	id             ID
	offset, micros uint32
}

// Location is a place in the chain of a log's updates.
type Location struct {
	// Entry is an index of the log at or before the update's.
	Entry int64
	// Cost is the sum of [ReadCost] for the updates before it. Only differences between two have a meaning.
	Cost int64
}

// fits reports whether b has room for a message at a place.
func (b *Block) fits(p Place) bool {
	isNear := func(n, base int64) bool { return n >= base && n-base < delayed }
	return len(b.entries) < BlockIDs && p.Exchange == b.base.Exchange &&
		(p.Offset == 0 || b.base.Offset == 0 || isNear(p.Offset, b.base.Offset) && isNear(p.Micros, b.base.Micros))
}

func (b *Block) add(id ID, p Place) {
	e := entry{id: id, offset: delayed}
	if p.Offset != 0 {
		if b.base.Offset == 0 {
			b.base = p
		}
		e.offset, e.micros = uint32(p.Offset-b.base.Offset), uint32(p.Micros-b.base.Micros)
	}
	b.entries = append(b.entries, e)
}

func (b *Block) placeOf(e entry) Place {
	if e.offset == delayed {
		return Place{Exchange: b.base.Exchange}
	}
	return Place{b.base.Exchange, b.base.Offset + int64(e.offset), b.base.Micros + int64(e.micros)}
}

// Len returns the number of IDs in b. That is 0 once its table has dropped it.
func (b *Block) Len() int { return len(b.entries) }

// Serial tells the order in which a table has got its blocks. The first has 1.
func (b *Block) Serial() int64 { return b.serial }

// Part returns a copy of b that has only the IDs in a range, and is in no table.
func (b *Block) Part(keys bsonproto.KeyRange) *Block {
	isOutside := func(e entry) bool { return !keys.Contains(e.id.Point()) }
	return &Block{Added: b.Added, base: b.base, entries: slices.DeleteFunc(slices.Clone(b.entries), isOutside)}
}
