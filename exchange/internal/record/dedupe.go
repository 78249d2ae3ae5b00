package record

import "encoding/binary"

// Dedupe is what the record of a publisher's batch says about IDs. It is zero if no message had one.
type Dedupe struct {
	// HasIDs says that a message in the record has an ID, which counts from here on.
	HasIDs bool
	// Duplicates counts the batch's messages that are left out of the record. They have used up the publisher's numbers
	// all the same. List describes them, as ids.EncodeDuplicates does.
	Duplicates int64
	List       []byte
}

// The flags in the header of a batch's record. With duplicates, the body begins with their count and the size of their
// list, in 4 bytes each, and the list.
const (
	hasIDs = 1 << iota
	hasDuplicates
)

func (d Dedupe) flags() (flags byte) {
	if d.HasIDs {
		flags |= hasIDs
	}
	if d.Duplicates > 0 {
		flags |= hasDuplicates
	}
	return flags
}

func (d Dedupe) encodeBatch(kind byte, n numbers, update, messages []byte) []byte {
	var duplicates []byte
	if d.Duplicates > 0 {
		duplicates = binary.BigEndian.AppendUint32(duplicates, uint32(d.Duplicates))
		duplicates = append(binary.BigEndian.AppendUint32(duplicates, uint32(len(d.List))), d.List...)
	}
	data := encode(kind, n, duplicates, update, messages)
	data[1] = d.flags()
	return data
}

// cutDedupe decodes what encodeBatch has added, and returns the rest of the body.
func cutDedupe(flags byte, body []byte) (d Dedupe, rest []byte, ok bool) {
	d.HasIDs = flags&hasIDs != 0
	if flags&hasDuplicates != 0 && len(body) >= 8 {
		end := 8 + int64(binary.BigEndian.Uint32(body[4:]))
		if end > int64(len(body)) {
			return d, nil, false
		}
		d.Duplicates, d.List, body = int64(binary.BigEndian.Uint32(body)), body[8:end], body[end:]
	}
	return d, body, d.flags() == flags
}
