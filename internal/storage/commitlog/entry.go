package commitlog

import "encoding/binary"

const (
	entryHeaderBytes = 56
	maxDataBytes     = 1 << 30
	// Data smaller than copyBelowBytes is copied next to its header, which is faster than passing it to the kernel
	// as a buffer of its own.
	copyBelowBytes = 16 << 10
)

// Entry is one record of a Log.
type Entry struct {
	Index, Term uint64
	Type        uint8  // means nothing to the log
	Count       int64  // the number of messages in Data; may be 0
	Time        int64  // Unix microseconds; Append raises it to the previous entry's if it is lower
	Offset      int64  // set by Append: the number of messages up to and including this entry
	Data        []byte // never changed once appended: the log may keep and hand out this very slice
}

// Point is the place just after an entry. Offset counts the messages up to and including that entry.
type Point struct {
	Index  uint64 `json:"index"`
	Term   uint64 `json:"term"`
	Offset int64  `json:"offset"`
}

// boundary is a Point, with its entry's time and its byte position in a segment.
type boundary struct {
	Point
	Time, Pos int64
}

// StoredBytes returns the size of e in a segment.
func (e Entry) StoredBytes() int { return entryHeaderBytes + len(e.Data) }

// after returns the boundary at the end of e, if e is stored at b.
func (b boundary) after(e Entry) boundary {
	return boundary{Point{e.Index, e.Term, e.Offset}, e.Time, b.Pos + int64(e.StoredBytes())}
}

func (b boundary) isFollowedBy(e Entry) bool {
	return e.Index == b.Index+1 && e.Count >= 0 && e.Offset == b.Offset+e.Count && e.Time >= b.Time
}

// encodeEntries returns the buffers of one vectored write. Large Data is a buffer by itself, and is not copied.
func encodeEntries(entries []Entry) [][]byte {
	size := len(entries) * entryHeaderBytes
	for _, e := range entries {
		if len(e.Data) < copyBelowBytes {
			size += len(e.Data)
		}
	}
	var parts [][]byte
	buffer := make([]byte, 0, size)
	for _, e := range entries {
		buffer = appendEntryHeader(buffer, e)
		if len(e.Data) < copyBelowBytes {
			buffer = append(buffer, e.Data...)
			continue
		}
		parts = append(parts, buffer, e.Data)
		buffer = buffer[len(buffer):]
	}
	return append(parts, buffer)
}

// appendEntryHeader encodes all of e but its Data. The header has a checksum of its own, so that a damaged length
// is never acted on.
func appendEntryHeader(out []byte, e Entry) []byte {
	order, start := binary.LittleEndian, len(out)
	out = order.AppendUint64(out, e.Index)
	out = order.AppendUint64(out, e.Term)
	out = order.AppendUint64(out, uint64(e.Offset))
	out = order.AppendUint64(out, uint64(e.Time))
	out = order.AppendUint64(out, uint64(e.Count))
	out = append(out, e.Type, 0, 0, 0)
	out = order.AppendUint32(out, uint32(len(e.Data)))
	out = order.AppendUint32(out, checksum(e.Data))
	return order.AppendUint32(out, checksum(out[start:]))
}

type entryHeader [entryHeaderBytes]byte

func (h *entryHeader) dataBytes() int64 { return int64(binary.LittleEndian.Uint32(h[44:])) }
func (h *entryHeader) dataSum() uint32  { return binary.LittleEndian.Uint32(h[48:]) }
func (h *entryHeader) intact() bool     { return checksum(h[:52]) == binary.LittleEndian.Uint32(h[52:]) }

// entry decodes the header into an Entry without Data.
func (h *entryHeader) entry() Entry {
	order := binary.LittleEndian
	return Entry{
		Index:  order.Uint64(h[0:]),
		Term:   order.Uint64(h[8:]),
		Offset: int64(order.Uint64(h[16:])),
		Time:   int64(order.Uint64(h[24:])),
		Count:  int64(order.Uint64(h[32:])),
		Type:   h[40],
	}
}
