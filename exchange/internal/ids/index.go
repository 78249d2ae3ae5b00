package ids

// index finds the entry of an ID. It is a hash table with linear probing, in shards that grow and shrink one at a
// time, so that no change takes long. The garbage collector need not look into it.
type index struct {
	shards [1 << shardBits]shard
	slots  int64 // of all shards
	// touched keeps the compiler from dropping the reads of touch.
	touched slot
}

type shard struct {
	slots []slot
	used  int
}

// slot holds, from its highest bit down, a tag from an ID's hash, the number of its block, and its position in that.
// No block has the number 0, so an empty slot is 0.
type slot uint64

const (
	shardBits                         = 8
	tagBits, numberBits, positionBits = 24, 28, 12
	slotSize                          = 8
)

func tagOf(id ID) uint64 { return id.high & (1<<tagBits - 1) }

func newSlot(id ID, block uint32, position int) slot {
	return slot(tagOf(id)<<(numberBits+positionBits) | uint64(block)<<positionBits | uint64(position))
}

func (s slot) tag() uint64   { return uint64(s >> (numberBits + positionBits)) }
func (s slot) block() uint32 { return uint32(s>>positionBits) & (1<<numberBits - 1) }
func (s slot) position() int { return int(s & (1<<positionBits - 1)) }

func shardOf(id ID) int { return int(id.high >> (64 - shardBits)) }

// start returns where the search for a tag begins.
func (s *shard) start(tag uint64) int { return int(tag * uint64(len(s.slots)) >> tagBits) }

func (s *shard) next(at int) int {
	if at+1 == len(s.slots) {
		return 0
	}
	return at + 1
}

// lookAhead is how many slots are touched together.
const lookAhead = 64

// touch reads the slot at which the search for an ID begins. Nearly each such read misses the processor's caches, and
// those of a tight loop wait side by side.
func (x *index) touch(id ID) {
	if s := &x.shards[shardOf(id)]; s.used > 0 {
		x.touched |= s.slots[s.start(tagOf(id))]
	}
}

// touchAhead is to be called for each position in turn, before a search for the ID of that entry.
func (x *index) touchAhead(entries []entry, position int) {
	if position%lookAhead == 0 {
		for _, e := range entries[position:min(position+lookAhead, len(entries))] {
			x.touch(e.id)
		}
	}
}

// find returns the slot that points to an ID, or nil.
func (x *index) find(id ID, blocks []*Block) *slot {
	s, tag := &x.shards[shardOf(id)], tagOf(id)
	if s.used == 0 {
		return nil
	}
	for at := s.start(tag); s.slots[at] != 0; at = s.next(at) {
		if found := s.slots[at]; found.tag() == tag && blocks[found.block()].entries[found.position()].id == id {
			return &s.slots[at]
		}
	}
	return nil
}

// locate returns the position in an ID's shard of a slot with just this value, or -1. It reads no block.
func (x *index) locate(id ID, value slot) (_ *shard, at int) {
	s := &x.shards[shardOf(id)]
	if s.used == 0 {
		return s, -1
	}
	for at := s.start(value.tag()); s.slots[at] != 0; at = s.next(at) {
		if s.slots[at] == value {
			return s, at
		}
	}
	return s, -1
}

// insert adds the slot of an ID that has none.
func (x *index) insert(id ID, value slot) {
	s := &x.shards[shardOf(id)]
	if s.used >= len(s.slots)/4*3 {
		// The shards start at several sizes, so that they do not all grow at the same moment.
		const smallest, sizes = 16, 8
		x.resize(s, max(len(s.slots)/2*3, smallest+shardOf(id)%sizes))
	}
	s.put(value)
	s.used++
}

func (s *shard) put(value slot) {
	at := s.start(value.tag())
	for s.slots[at] != 0 {
		at = s.next(at)
	}
	s.slots[at] = value
}

// remove empties a slot, and moves up those after it that a search would no longer reach.
func (x *index) remove(s *shard, hole int) {
	distance := func(from, to int) int {
		if to < from {
			return to - from + len(s.slots)
		}
		return to - from
	}
	for at := s.next(hole); s.slots[at] != 0; at = s.next(at) {
		if distance(s.start(s.slots[at].tag()), at) >= distance(hole, at) {
			s.slots[hole], hole = s.slots[at], at
		}
	}
	s.slots[hole] = 0
	s.used--
	if s.used == 0 || s.used < len(s.slots)/4 && len(s.slots) > 32 {
		x.resize(s, 2*s.used)
	}
}

func (x *index) resize(s *shard, size int) {
	old := s.slots
	s.slots, x.slots = make([]slot, size), x.slots+int64(size-len(old))
	for _, value := range old {
		if value != 0 {
			s.put(value)
		}
	}
}
