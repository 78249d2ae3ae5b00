package ids

import (
	"cmp"
	"slices"
)

// Table remembers where the message of each ID was stored. No method takes longer than one block does, or than a look
// at the header of each, so the caller can let others have the table between two calls.
type Table struct {
	index index
	// blocks are by their numbers, of which those in free are unused.
	blocks []*Block
	free   []uint32
	// open takes the IDs that are inserted, unless it is nil. It is the last of unwritten.
	open      *Block
	unwritten []*Block
	// lastLen is that of the last open block. The next is likely to get as many.
	lastLen    int
	lastSerial int64
	// count is the number of IDs, and capacity that of the entries which the blocks have room for.
	count, capacity int64
}

// NewTable returns an empty table.
func NewTable() *Table { return &Table{blocks: []*Block{nil}} }

// Len returns the number of IDs.
func (t *Table) Len() int64 { return t.count }

// Bytes returns about how much memory the IDs take.
func (t *Table) Bytes() int64 {
	return t.capacity*entrySize + t.index.slots*slotSize + int64(len(t.blocks)-len(t.free)-1)*blockSize
}

// Has reports whether an ID is remembered.
func (t *Table) Has(id ID) bool { return t.index.find(id, t.blocks) != nil }

// Prefetch makes the searches for many IDs faster. It is to be called for each position in turn, before the search for that ID.
func (t *Table) Prefetch(all []ID, position int) {
	if position%lookAhead == 0 {
		for _, id := range all[position:min(position+lookAhead, len(all))] {
			t.index.touch(id)
		}
	}
}

// Insert remembers the place of a message that is stored now. If it knows the ID, it returns the first one's place instead.
func (t *Table) Insert(id ID, p Place, now int64) (first Place, isDuplicate bool) {
	if found := t.index.find(id, t.blocks); found != nil {
		b := t.blocks[found.block()]
		return b.placeOf(b.entries[found.position()]), true
	}
	if t.open == nil || !t.open.fits(p) {
		t.CloseBlock()
		t.open = &Block{base: Place{Exchange: p.Exchange}, entries: make([]entry, 0, t.lastLen)}
		t.register(t.open)
		t.unwritten = append(t.unwritten, t.open)
	}
	b := t.open
	t.index.insert(id, newSlot(id, b.number, len(b.entries)))
	t.capacity -= int64(cap(b.entries))
	b.add(id, p)
	b.Added, t.count, t.capacity = now, t.count+1, t.capacity+int64(cap(b.entries))
	return Place{}, false
}

func (t *Table) register(b *Block) {
	if n := len(t.free); n > 0 {
		b.number, t.free = t.free[n-1], t.free[:n-1]
	} else {
		b.number, t.blocks = uint32(len(t.blocks)), append(t.blocks, nil)
	}
	t.lastSerial++
	t.blocks[b.number], b.serial = b, t.lastSerial
	t.capacity += int64(cap(b.entries))
}

// CloseBlock makes sure that no block of the table gets more IDs. It returns the highest [Block.Serial] so far.
func (t *Table) CloseBlock() (serial int64) {
	if b := t.open; b != nil {
		t.open, t.lastLen = nil, len(b.entries)
		t.truncate(b, len(b.entries))
	}
	return t.lastSerial
}

// truncate keeps the first n entries of a closed block, and frees what it no longer needs.
func (t *Table) truncate(b *Block, n int) {
	t.capacity -= int64(cap(b.entries))
	b.entries = b.entries[:n]
	if n == 0 {
		t.blocks[b.number], t.free = nil, append(t.free, b.number)
		b.entries, b.number = nil, 0
	} else if cap(b.entries) > n+n/8 {
		b.entries = slices.Clone(b.entries)
	}
	t.capacity += int64(cap(b.entries))
}

// Unwritten returns how many IDs were inserted since the last [Table.TakeUnwritten].
func (t *Table) Unwritten() (count int) {
	for _, b := range t.unwritten {
		count += len(b.entries)
	}
	return count
}

// TakeUnwritten closes and returns the blocks of those IDs.
func (t *Table) TakeUnwritten() (blocks []*Block) {
	t.CloseBlock()
	blocks, t.unwritten = t.unwritten, nil
	return blocks
}

// Add takes over a block that is in no table. Of two entries for one ID, the one that was added later counts.
func (t *Table) Add(b *Block) {
	t.register(b)
	kept := 0
	for position, e := range b.entries {
		t.index.touchAhead(b.entries, position)
		switch value, found := newSlot(e.id, b.number, kept), t.index.find(e.id, t.blocks); {
		case found == nil:
			t.index.insert(e.id, value)
			t.count++
		case t.blocks[found.block()].Added < b.Added:
			*found = value // The older entry stays in its block, where nothing points to it.
		default:
			continue
		}
		b.entries[kept] = e
		kept++
	}
	t.truncate(b, kept)
}

// Select returns the blocks that are wanted, in the order in which the table got them.
func (t *Table) Select(isWanted func(*Block) bool) (blocks []*Block) {
	for _, b := range t.blocks {
		if b != nil && isWanted(b) {
			blocks = append(blocks, b)
		}
	}
	slices.SortFunc(blocks, func(a, b *Block) int { return cmp.Compare(a.serial, b.serial) })
	return blocks
}

// Oldest returns the location of the oldest record that has one of the blocks, or zero.
func (t *Table) Oldest() (oldest Location) {
	for _, b := range t.blocks {
		if b != nil && b.Record.Entry != 0 && (oldest.Entry == 0 || b.Record.Cost < oldest.Cost) {
			oldest = b.Record
		}
	}
	return oldest
}

// Drop forgets those IDs of a block that are unwanted, and returns their number.
func (t *Table) Drop(b *Block, isUnwanted func(ID, Place) bool) (dropped int) {
	if !slices.ContainsFunc(b.entries, func(e entry) bool { return isUnwanted(e.id, b.placeOf(e)) }) {
		return 0
	}
	if b == t.open {
		t.CloseBlock()
	}
	kept := 0
	for position, e := range b.entries {
		t.index.touchAhead(b.entries, position)
		switch s, at := t.index.locate(e.id, newSlot(e.id, b.number, position)); {
		case at < 0: // A later entry has replaced it.
		case isUnwanted(e.id, b.placeOf(e)):
			t.index.remove(s, at)
			t.count--
		default:
			s.slots[at], b.entries[kept] = newSlot(e.id, b.number, kept), e
			kept++
		}
	}
	dropped = len(b.entries) - kept
	t.truncate(b, kept)
	return dropped
}

// StoredBytes returns about what the IDs take in the log.
func (t *Table) StoredBytes() int64 {
	const perBlock = 24
	return t.count*entrySize + int64(len(t.blocks)-len(t.free)-1)*perBlock
}
