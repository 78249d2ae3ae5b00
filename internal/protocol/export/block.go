package export

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// BlockSize bounds the body of a block of state, and of a block that holds several entries.
const BlockSize = 256 << 10

// Kind says what a block holds. The file's format fixes the values.
type Kind byte

// The kinds of block.
const (
	KindManifest Kind = 'D' // a [Manifest], in BSON
	KindState    Kind = 'S' // the next bytes of an Exchange's state
	KindEntries  Kind = 'E' // the next entries of an Exchange's log
	KindTrailer  Kind = 'Z' // nothing: a file's last block
)

// Block is one part of an export.
type Block struct {
	Kind Kind
	// Exchange is, in a file, the place of the block's Exchange among those of the [Manifest].
	Exchange int
	Body     []byte
}

// EntryType says what an entry holds. The file's format fixes the values.
type EntryType byte

// The types of entry.
const (
	// Blank only takes up an index, since records point to other entries by their indexes.
	Blank EntryType = iota
	Record
	// Lost stands for an entry that a salvage could not read.
	Lost
)

// Entry is one entry of a log. Its index is one more than that of the entry before it.
type Entry struct {
	Type EntryType
	// Count is the number of its messages, and Time when it was stored, in Unix microseconds.
	Count, Time int64
	Data        []byte
}

const entryHeaderSize = 1 + 8 + 8 + 4

// Append appends e to the body of a block of entries.
func (e Entry) Append(body []byte) []byte {
	body = append(body, byte(e.Type))
	body = binary.BigEndian.AppendUint64(body, uint64(e.Count))
	body = binary.BigEndian.AppendUint64(body, uint64(e.Time))
	body = binary.BigEndian.AppendUint32(body, uint32(len(e.Data)))
	return append(body, e.Data...)
}

func cutEntry(body []byte) (e Entry, rest []byte, _ error) {
	if len(body) < entryHeaderSize {
		return e, nil, errors.New("an entry has no room for its header")
	}
	e = Entry{Type: EntryType(body[0]), Count: int64(binary.BigEndian.Uint64(body[1:])), Time: int64(binary.BigEndian.Uint64(body[9:]))}
	size, rest := int64(binary.BigEndian.Uint32(body[17:])), body[entryHeaderSize:]
	switch {
	case size > int64(len(rest)):
		return e, nil, errors.New("an entry is longer than its block")
	case e.Type > Lost:
		return e, nil, fmt.Errorf("an entry has the unknown type %d", e.Type)
	case e.Count < 0 || e.Time < 0 || e.Time > maxNumber || e.Type == Blank && e.Count != 0 || e.Type != Record && size != 0:
		return e, nil, errors.New("an entry's count, time or size is out of range")
	}
	e.Data = rest[:size:size]
	return e, rest[size:], nil
}

// Tally follows the blocks of one Exchange, and checks that they add up to its Cut: first the state, and then the entries.
type Tally struct {
	Cut Cut
	// Entries and Messages count what the blocks have held so far.
	Entries, Messages int64
	stateBytes        int64
}

// Add counts the next block, and calls visit, unless that is nil, with each entry in it.
func (t *Tally) Add(b Block, visit func(Entry)) error {
	switch missing := t.Cut.StateBytes - t.stateBytes; {
	case len(b.Body) == 0:
		return errors.New("a block is empty")
	case b.Kind == KindState && int64(len(b.Body)) <= missing:
		t.stateBytes += int64(len(b.Body))
		return nil
	case b.Kind != KindEntries || missing > 0:
		return fmt.Errorf("a block of the kind %q is out of place", byte(b.Kind))
	}
	for body := b.Body; len(body) > 0; {
		e, rest, err := cutEntry(body)
		if err != nil {
			return err
		}
		if t.Entries == t.Cut.Last-t.Cut.Base || e.Count > t.Cut.End-t.Cut.Start-t.Messages {
			return errors.New("a log is longer than the manifest says")
		}
		t.Entries, t.Messages, body = t.Entries+1, t.Messages+e.Count, rest
		if visit != nil {
			visit(e)
		}
	}
	return nil
}

// Done reports whether all of the Cut has been added.
func (t *Tally) Done() bool {
	return t.stateBytes == t.Cut.StateBytes && t.Entries == t.Cut.Last-t.Cut.Base && t.Messages == t.Cut.End-t.Cut.Start
}
