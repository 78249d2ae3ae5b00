// Package record defines the records of a durable Exchange's log, and their encoding on disk. A record
// is a header of 42 bytes, and a body. The header has the kind, a zero byte, and five big-endian
// numbers, whose meaning depends on the kind.
package record

import "github.com/roq-go/roq/internal/message"

// Record is one of the types in this package.
type Record interface {
	// Encode returns the data of the record's log entry.
	Encode() []byte
}

// Messages holds one batch.
type Messages struct {
	// Publisher is the ID of a Go publisher, First its number for the batch's first message, and
	// SentMicros the Unix time at which it published that. All are 0 for a plain publisher.
	Publisher         uint64
	First, SentMicros int64
	PayloadBytes      int64
	Batch             message.Batch
}

// Fence holds the positions in other Exchanges that a reader must pass before it reads on.
type Fence struct{ Positions []Position }

// Position is the place after the first Offset messages of the Exchange that has this Epoch.
type Position struct{ Epoch, Offset int64 }

// History begins the history with this ID.
type History struct{ ID int64 }

// Trim deletes the messages up to Offset.
type Trim struct{ Offset int64 }

// ForgetPublishers forgets the publishers whose last message is at or before Offset.
type ForgetPublishers struct{ Offset int64 }

// ForgetPublishersByTime forgets the publishers that have stored nothing since a Unix time. Only logs
// of format 1 have it.
type ForgetPublishersByTime struct{ Micros int64 }

// Probe changes nothing. That it commits shows that its proposer still leads.
type Probe struct{}

// Progress changes the state of a group of workers by an encoded jobs.Delta.
type Progress struct {
	Group int64
	Delta []byte
}

// RemoveGroup forgets the state of a group of workers.
type RemoveGroup struct{ Group int64 }

// Close ends a sealed Exchange that is empty. No record follows it.
type Close struct{}

// Level returns the level that the cluster needs before a record may be stored.
func Level(r Record) int {
	switch r.(type) {
	case History, ForgetPublishers:
		return 2
	default:
		return 1
	}
}
