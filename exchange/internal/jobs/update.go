package jobs

import (
	"encoding/binary"
	"errors"
	"slices"
)

// Update is one record of a group's progress.
type Update struct {
	Delta
	// Keeps says that the fields below are set. Without it, the Delta is the whole record.
	Keeps bool
	// Summary has a ScanFrom only when that moves on.
	Summary Summary
	// Micros is the Unix time from which the jobs' waits count.
	Micros int64
	Kept   []Kept
}

// Status says what a kept job is waiting for. The storage format fixes the values.
type Status uint8

// The statuses.
const (
	Waiting    Status = iota // for its next attempt
	Running                  // for its worker's answer
	Dead                     // for the operator
	Unreported               // it is dead, and waits for a worker to publish it
	Gone                     // it is done or purged, and is only kept until that is recorded
	Rewound                  // for the group to reach its message again
	statuses
)

// IsDead reports whether a job with this status has used up its attempts.
func (s Status) IsDead() bool { return s == Dead || s == Unreported }

// Kept describes a kept job. It replaces all earlier descriptions of that job.
type Kept struct {
	Offset, Time, Attempts int64
	Status                 Status
	// Wait is how long it is until the job is due.
	Wait   int64
	CallID string
	Parts  [parts]Part
}

// A kept job has up to two large parts. Each is written once, and later descriptions point to it.
const (
	// ErrorPart is the error that a dead job died of.
	ErrorPart = iota
	// CopyPart is the job's message, once retention wants to delete the original.
	CopyPart
	parts
)

// Part is an error or a copy. If its Size is 0, the job has none.
type Part struct {
	Size int64
	// Entry is the index of the log's entry that has the bytes. It is 0 if they are in Bytes.
	Entry int64
	Bytes []byte
}

// Records are encoded in varints, since BSON would cost more per job than all the rest of its life.
func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.AppendVarint(b, n)
	}
	return b
}

// Append encodes d.
func (d Delta) Append(b []byte) []byte {
	b = appendNumbers(b, d.Cursor, int64(len(d.Put)), int64(len(d.Done)))
	for _, j := range d.Put {
		var dead int64
		if j.Dead {
			dead = 1
		}
		b = appendNumbers(b, j.Offset, j.Time, j.Attempts, j.NotBefore, dead, int64(len(j.Error)), int64(len(j.CallID)), int64(len(j.Copy)))
		b = append(append(append(b, j.Error...), j.CallID...), j.Copy...)
	}
	return appendNumbers(b, d.Done...)
}

// Append encodes an Update that Keeps. Offsets and times are differences from the job before.
func (u Update) Append(b []byte) []byte {
	s := u.Summary
	b = appendNumbers(u.Delta.Append(b), s.Jobs, s.Bytes, s.ScanFrom, s.FirstPart, s.FirstUncopied, u.Micros, int64(len(u.Kept)))
	var before Kept
	for _, k := range u.Kept {
		b = appendNumbers(b, k.Offset-before.Offset, k.Time-before.Time, k.Attempts, int64(k.Status), k.Wait, int64(len(k.CallID)))
		b = append(b, k.CallID...)
		for _, p := range k.Parts {
			b = append(appendNumbers(b, p.Size, p.Entry), p.Bytes...)
		}
		before = k
	}
	return b
}

var errMalformed = errors.New("a group's record is cut short or malformed")

// decoder reads a record. After an error, it returns zeros.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) number() int64 {
	n, size := binary.Varint(d.rest)
	if size <= 0 {
		d.rest, d.err = nil, errMalformed
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// bytes returns a part of the record, or nil if n is 0.
func (d *decoder) bytes(n int64) (b []byte) {
	if n < 0 || n > int64(len(d.rest)) {
		d.rest, d.err = nil, errMalformed
	} else if n > 0 {
		b, d.rest = d.rest[:n:n], d.rest[n:]
	}
	return b
}

func (d *decoder) delta() Delta {
	delta := Delta{Cursor: d.number()}
	puts, done := d.number(), d.number()
	if puts > 0 && puts < int64(len(d.rest)) {
		delta.Put = make([]Job, 0, puts)
	}
	for ; puts > 0 && d.err == nil; puts-- {
		j := Job{Offset: d.number(), Time: d.number(), Attempts: d.number(), NotBefore: d.number(), Dead: d.number() != 0}
		errorSize, callerSize, copySize := d.number(), d.number(), d.number()
		j.Error, j.CallID, j.Copy = string(d.bytes(errorSize)), string(d.bytes(callerSize)), slices.Clone(d.bytes(copySize))
		delta.Put = append(delta.Put, j)
	}
	for ; done > 0 && d.err == nil; done-- {
		delta.Done = append(delta.Done, d.number())
	}
	return delta
}

func (d *decoder) summary() Summary {
	return Summary{Jobs: d.number(), Bytes: d.number(), ScanFrom: d.number(), FirstPart: d.number(), FirstUncopied: d.number()}
}

func (d *decoder) kept(before Kept) Kept {
	k := Kept{Offset: before.Offset + d.number(), Time: before.Time + d.number(), Attempts: d.number()}
	status := d.number()
	if status < 0 || status >= int64(statuses) {
		d.err = errMalformed
	}
	k.Status, k.Wait, k.CallID = Status(status), d.number(), string(d.bytes(d.number()))
	for i := range k.Parts {
		p := Part{Size: d.number(), Entry: d.number()}
		if p.Entry == 0 {
			p.Bytes = d.bytes(p.Size)
		}
		k.Parts[i] = p
	}
	return k
}

// ParseDelta decodes what [Delta.Append] wrote.
func ParseDelta(b []byte) (Delta, error) {
	d := decoder{rest: b}
	delta := d.delta()
	return delta, d.err
}

// ParseSummary decodes as much of an [Update] as a [State] needs.
func ParseSummary(b []byte) (Delta, Summary, error) {
	d := decoder{rest: b}
	delta, summary := d.delta(), d.summary()
	return delta, summary, d.err
}

// ParseUpdate decodes what [Update.Append] wrote. The parts' Bytes lie in b.
func ParseUpdate(b []byte) (Update, error) {
	d := decoder{rest: b}
	u := Update{Delta: d.delta(), Keeps: true, Summary: d.summary(), Micros: d.number()}
	var k Kept
	for n := d.number(); n > 0 && d.err == nil; n-- {
		k = d.kept(k)
		u.Kept = append(u.Kept, k)
	}
	return u, d.err
}
