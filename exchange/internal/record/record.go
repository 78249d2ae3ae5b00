// Package record defines the records of a durable Exchange's log, and their encoding on disk. A record
// is a header of 42 bytes, and a body. The header has the kind, a byte of flags, and five big-endian
// numbers, whose meaning depends on the kind.
package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

// Record is one of the types in this package.
type Record interface{ encode() []byte }

// Messages holds one batch. That is empty if all of its messages were duplicates.
type Messages struct {
	// Publisher is the ID of a Go publisher, First its number for the batch's first message, and
	// SentMicros the Unix time at which it published that. All are 0 for a plain publisher.
	Publisher         uint64
	First, SentMicros int64
	PayloadBytes      int64
	Batch             message.Batch
	// Released is set if the messages were delayed until now. It is the encoded delays.Update that removes them.
	Released []byte
	Dedupe
}

// Delay holds messages that get no offset until they are due. They come from a Go publisher, as in
// [Messages], or from earlier records of this kind that retention wants to delete.
type Delay struct {
	Publisher uint64
	First     int64
	// Update is an encoded delays.Update.
	Update []byte
	Batch  message.Batch
	Dedupe
}

// IDs changes the remembered IDs of messages, by an encoded ids.Update.
type IDs struct{ Update []byte }

// Values changes the last values of a keyed queue. Its messages get no offset: they are values that retention wants to
// delete from earlier records, or that come from another Exchange.
type Values struct {
	// Update is an encoded lastvalues.Update. Purges says that it comes from a purge of the queue.
	Update []byte
	Purges bool
	Batch  message.Batch
}

// Purge hides the messages up to Offset from all readers at once, while a [Trim] must wait for the groups.
// If Delayed is set, it deletes all delayed messages.
type Purge struct {
	Offset  int64
	Delayed bool
}

// Fence holds the positions in other Exchanges that a reader must pass before it reads on.
type Fence struct{ Positions []EpochOffset }

// EpochOffset is the place after the first Offset messages of the Exchange that has this Epoch.
type EpochOffset struct{ Epoch, Offset int64 }

// Home says which keys an Exchange of a keyed queue takes from here on. It is a handover if they are fewer than
// before, and a takeover if they are more.
type Home keyspace.Home

// History begins the history with this ID.
type History struct{ ID int64 }

// Trim deletes the messages up to Offset.
type Trim struct{ Offset int64 }

// ForgetPublishers forgets the publishers whose last message is at or before Offset, unless they have
// delayed one in an entry after Index.
type ForgetPublishers struct{ Offset, Index int64 }

// Expired says how many messages have been skipped for their TTL so far, and has the highest of their offsets.
type Expired struct{ Total, Last int64 }

// Lag says that the leader's wall clock read WallMicros when the log's time was already LogMicros. Zero ends a lag.
type Lag struct{ LogMicros, WallMicros int64 }

// Name changes the positions of named subscribers, by an update for a names.State.
type Name struct{ Update []byte }

// ForgetPublishersByTime forgets the publishers that have stored nothing since a Unix time. Only logs
// of format 1 have it.
type ForgetPublishersByTime struct{ Micros int64 }

// Barrier changes nothing. That it commits shows that its proposer still leads.
type Barrier struct{}

// Progress changes the state of a group of workers by an encoded jobs.Delta.
type Progress struct {
	Group int64
	Delta []byte
}

// Keep is a [Progress] that also describes jobs which wait for a retry or are dead, by an encoded jobs.Update.
type Keep struct {
	Group  int64
	Update []byte
}

// Roster lists the workers that may be running an ordered group's jobs.
type Roster struct {
	Group   int64
	Workers []int64
}

// RemoveGroup forgets the state of a group of workers.
type RemoveGroup struct{ Group int64 }

// Close ends a sealed Exchange that is empty. No record follows it.
type Close struct{}

// Level returns the level that the cluster needs before a record may be stored.
func Level(r Record) int {
	switch r := r.(type) {
	case Messages:
		if r.Released != nil || r.flags() != 0 {
			return 2
		}
		return 1
	case History, ForgetPublishers, Keep, Expired, Name, Delay, Purge, Home, IDs, Values, FormerHomes, Roster, Lag:
		return 2
	default:
		return 1
	}
}

// IsBookkeeping reports whether a record is one of those that must not push messages out of retention.
func IsBookkeeping(r Record) bool {
	switch r := r.(type) {
	case Messages:
		return r.Batch.Count == 0
	case Progress, Keep, Roster, Expired, Name, Delay, IDs, Values, Lag:
		return true
	default:
		return false
	}
}

const (
	headerSize   = 2 + 5*8
	positionSize = 2 * 8
)

// numbers are the numbers in a record's header.
type numbers [5]int64

// encode takes a body of up to three parts.
func encode(kind byte, n numbers, body ...[]byte) []byte {
	header := [headerSize]byte{0: kind}
	for i, number := range n {
		binary.BigEndian.PutUint64(header[2+8*i:], uint64(number))
	}
	parts := [4][]byte{header[:]}
	copy(parts[1:], body)
	return slices.Concat(parts[:]...)
}

// Encode returns the data of a record's log entry. It is generic so that r need not be put on the heap.
func Encode[R Record](r R) []byte { return r.encode() }

func (r Messages) encode() []byte {
	if r.Released != nil {
		return encode('R', numbers{0, int64(len(r.Released)), r.Batch.Count, r.PayloadBytes, r.SentMicros}, r.Released, r.Batch.Bytes)
	}
	return r.encodeBatch('M', numbers{int64(r.Publisher), r.First, r.Batch.Count, r.PayloadBytes, r.SentMicros}, nil, r.Batch.Bytes)
}

func (r Delay) encode() []byte {
	return r.encodeBatch('D', numbers{int64(r.Publisher), r.First, r.Batch.Count, int64(len(r.Update))}, r.Update, r.Batch.Bytes)
}

func (r Values) encode() []byte {
	n := numbers{2: r.Batch.Count, 3: int64(len(r.Update))}
	if r.Purges {
		n[1] = 1
	}
	return encode('V', n, r.Update, r.Batch.Bytes)
}

func (r Purge) encode() []byte {
	n := numbers{3: r.Offset}
	if r.Delayed {
		n[2] = 1
	}
	return encode('P', n)
}

func (r Fence) encode() []byte {
	var body []byte
	for _, p := range r.Positions {
		body = binary.BigEndian.AppendUint64(body, uint64(p.Epoch))
		body = binary.BigEndian.AppendUint64(body, uint64(p.Offset))
	}
	return encode('F', numbers{}, body)
}

func (r Roster) encode() []byte {
	var body []byte
	for _, id := range r.Workers {
		body = binary.BigEndian.AppendUint64(body, uint64(id))
	}
	return encode('r', numbers{1: r.Group}, body)
}

func (r Home) encode() []byte                   { return encode('O', numbers{r.Version, r.Keys.From, r.Keys.To}) }
func (r IDs) encode() []byte                    { return encode('I', numbers{}, r.Update) }
func (r History) encode() []byte                { return encode('H', numbers{1: r.ID}) }
func (r Trim) encode() []byte                   { return encode('t', numbers{3: r.Offset}) }
func (r ForgetPublishers) encode() []byte       { return encode('x', numbers{1: r.Index, 3: r.Offset}) }
func (r Expired) encode() []byte                { return encode('e', numbers{2: r.Total, 3: r.Last}) }
func (r Lag) encode() []byte                    { return encode('l', numbers{3: r.LogMicros, 4: r.WallMicros}) }
func (r Name) encode() []byte                   { return encode('n', numbers{}, r.Update) }
func (r ForgetPublishersByTime) encode() []byte { return encode('f', numbers{4: r.Micros}) }
func (Barrier) encode() []byte                  { return encode('p', numbers{}) }
func (r Progress) encode() []byte               { return encode('g', numbers{1: r.Group}, r.Delta) }
func (r Keep) encode() []byte                   { return encode('k', numbers{1: r.Group}, r.Update) }
func (r RemoveGroup) encode() []byte            { return encode('u', numbers{1: r.Group}) }
func (Close) encode() []byte                    { return encode('c', numbers{}) }

var errCutShort = errors.New("the record is shorter than its header says, or has flags that are unknown to this roqd")

// Decode returns the record in the data of a log entry. Its slices are parts of data.
func Decode(data []byte) (Record, error) {
	if m, ok := DecodeMessages(data); ok {
		return m, nil
	}
	if len(data) < headerSize {
		return nil, fmt.Errorf("a record of %d bytes has no room for its header", len(data))
	}
	n, body := split(data)
	switch data[0] {
	case 'F':
		var fence Fence
		for ; len(body) >= positionSize; body = body[positionSize:] {
			fence.Positions = append(fence.Positions, EpochOffset{number(body), number(body[8:])})
		}
		return fence, nil
	case 'D':
		dedupe, body, ok := cutDedupe(data[1], body)
		if size := n[3]; ok && size >= 0 && size <= int64(len(body)) {
			batch := message.Batch{Bytes: body[size:], Count: n[2]}
			return Delay{Publisher: uint64(n[0]), First: n[1], Update: body[:size], Batch: batch, Dedupe: dedupe}, nil
		}
		return nil, errCutShort
	case 'M', 'R': // DecodeMessages has taken it otherwise.
		return nil, errCutShort
	case 'I':
		return IDs{Update: body}, nil
	case 'V':
		if size := n[3]; size >= 0 && size <= int64(len(body)) {
			return Values{Update: body[:size], Purges: n[1] != 0, Batch: message.Batch{Bytes: body[size:], Count: n[2]}}, nil
		}
		return nil, errCutShort
	case 'P':
		return Purge{Offset: n[3], Delayed: n[2] != 0}, nil
	case 'O':
		return Home{Version: n[0], Keys: bsonproto.KeyRange{From: n[1], To: n[2]}}, nil
	case 'w':
		return decodeFormerHomes(body), nil
	case 'H':
		return History{ID: n[1]}, nil
	case 't':
		return Trim{Offset: n[3]}, nil
	case 'x':
		return ForgetPublishers{Offset: n[3], Index: n[1]}, nil
	case 'e':
		return Expired{Total: n[2], Last: n[3]}, nil
	case 'l':
		return Lag{LogMicros: n[3], WallMicros: n[4]}, nil
	case 'n':
		return Name{Update: body}, nil
	case 'f':
		return ForgetPublishersByTime{Micros: n[4]}, nil
	case 'p':
		return Barrier{}, nil
	case 'g':
		return Progress{Group: n[1], Delta: body}, nil
	case 'k':
		return Keep{Group: n[1], Update: body}, nil
	case 'r':
		roster := Roster{Group: n[1]}
		for ; len(body) >= 8; body = body[8:] {
			roster.Workers = append(roster.Workers, number(body))
		}
		return roster, nil
	case 'u':
		return RemoveGroup{Group: n[1]}, nil
	case 'c':
		return Close{}, nil
	default: // To skip it would set this replica apart from those that know it.
		return nil, fmt.Errorf("its kind, %q, is unknown to this roqd: run the version that wrote it, or a newer one", data[0])
	}
}

// DecodeMessages is [Decode] without an allocation. It reports false for any record but [Messages].
func DecodeMessages(data []byte) (Messages, bool) {
	if len(data) < headerSize || data[0] != 'M' && data[0] != 'R' {
		return Messages{}, false
	}
	n, body := split(data)
	m := Messages{PayloadBytes: n[3], SentMicros: n[4], Batch: message.Batch{Bytes: body, Count: n[2]}}
	if data[0] == 'M' {
		var ok bool
		m.Publisher, m.First = uint64(n[0]), n[1]
		m.Dedupe, m.Batch.Bytes, ok = cutDedupe(data[1], body)
		return m, ok
	}
	if n[1] <= 0 || n[1] > int64(len(body)) {
		return Messages{}, false
	}
	m.Released, m.Batch.Bytes = body[:n[1]], body[n[1]:]
	return m, true
}

func split(data []byte) (n numbers, body []byte) {
	for i := range n {
		n[i] = number(data[2+8*i:])
	}
	return n, data[headerSize:]
}

func number(b []byte) int64 { return int64(binary.BigEndian.Uint64(b)) }
