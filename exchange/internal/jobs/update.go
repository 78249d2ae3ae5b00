package jobs

import (
	"cmp"
	"slices"

	"github.com/roq-go/roq/exchange/internal/varints"
	"github.com/roq-go/roq/internal/protocol/keyspace"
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
	// Ordered says that the group is, and that the jobs have keys. Such a group's round counts only if it is whole:
	// Before is the number of its updates before this one, and More says that another follows.
	Ordered, More bool
	Before        int64
	// IsRoster says that the record has nothing but the State's new Roster.
	IsRoster bool
	Roster   []int64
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
	Parked                   // it stands for a run of one key's jobs that have had no attempt, and wait for their turn
	Blocked                  // for its key's turn
	Rerun                    // for its worker's answer, and then for its key's turn, since a rewind has reached it
	statuses
)

// IsDead reports whether a job with this status has used up its attempts.
func (s Status) IsDead() bool { return s == Dead || s == Unreported }

func (s Status) isInFlight() bool { return s == Running || s == Rerun }

// Kept describes a kept job. It replaces all earlier descriptions of that job.
type Kept struct {
	Offset, Time, Attempts int64
	Status                 Status
	// Wait is how long it is until the job is due.
	Wait int64
	// Fetcher is set if the job is detached. A job in flight has no Wait, and a record has this in its place.
	Fetcher int64
	CallID  string
	Parts   [parts]Part
	// Key is set in an ordered group.
	Key keyspace.Hash
	// A Parked run has Count jobs left, from the offset First up to Offset. Time is that of the first.
	First, Count int64
}

// A kept job has up to two large parts. Each is written once, and later descriptions point to it.
const (
	// ErrorPart is the error that a dead job died of.
	ErrorPart = iota
	// CopyPart is the job's message, once retention wants to delete the original.
	CopyPart
	parts

	// ListPart is the list of a run's jobs. A run has no error, and its copy is the batch of its messages.
	ListPart = ErrorPart
)

// The flags of a listed job.
const (
	isDead = 1 << iota
	hasKey
	hasFetcher
)

// Part is an error or a copy. If its Size is 0, the job has none.
type Part struct {
	Size int64
	// Entry is the index of the log's entry that has the bytes. It is 0 if they are in Bytes.
	Entry int64
	Bytes []byte
}

// Append encodes d.
func (d Delta) Append(b []byte) []byte {
	b = varints.Append(b, d.Cursor, int64(len(d.Put)), int64(len(d.Done)))
	for _, j := range d.Put {
		flags := flag(j.Dead, isDead) | flag(j.Key != 0, hasKey) | flag(j.Fetcher != 0, hasFetcher)
		b = varints.Append(b, j.Offset, j.Time, j.Attempts, j.NotBefore, flags, int64(len(j.Error)), int64(len(j.CallID)), int64(len(j.Copy)))
		b = append(append(append(b, j.Error...), j.CallID...), j.Copy...)
		if j.Key != 0 {
			b = varints.Append(b, int64(j.Key))
		}
		if j.Fetcher != 0 {
			b = varints.Append(b, j.Fetcher)
		}
	}
	return varints.Append(b, d.Done...)
}

func flag(set bool, bit int64) int64 {
	if set {
		return bit
	}
	return 0
}

// Append encodes an Update that Keeps. Offsets and times are differences from the job before.
func (u Update) Append(b []byte) []byte {
	s := u.Summary
	b = varints.Append(u.Delta.Append(b), s.Jobs, s.Bytes, s.ScanFrom, s.FirstPart, s.FirstUncopied, u.Micros, int64(len(u.Kept)))
	var before Kept
	for _, k := range u.Kept {
		b = varints.Append(b, k.Offset-before.Offset, k.Time-before.Time, k.Attempts, int64(k.Status), cmp.Or(k.Fetcher, k.Wait), int64(len(k.CallID)))
		b = append(b, k.CallID...)
		for _, p := range k.Parts {
			b = append(varints.Append(b, p.Size, p.Entry), p.Bytes...)
		}
		before = k
	}
	if u.Ordered {
		b = varints.Append(b, u.Before, flag(u.More, 1))
		for _, k := range u.Kept {
			b = varints.Append(b, int64(k.Key))
			if k.Status == Parked {
				b = varints.Append(b, k.Offset-k.First, k.Count)
			}
		}
	}
	return b
}

func readDelta(r *varints.Reader) Delta {
	delta := Delta{Cursor: r.Number()}
	puts, done := r.Number(), r.Number()
	if puts > 0 && puts < int64(r.Left()) {
		delta.Put = make([]Job, 0, puts)
	}
	for ; puts > 0 && r.Err() == nil; puts-- {
		j := Job{Offset: r.Number(), Time: r.Number(), Attempts: r.Number(), NotBefore: r.Number()}
		flags, errorSize, callerSize, copySize := r.Number(), r.Number(), r.Number(), r.Number()
		j.Error, j.CallID, j.Copy = string(r.Bytes(errorSize)), string(r.Bytes(callerSize)), slices.Clone(r.Bytes(copySize))
		j.Dead = flags&isDead != 0
		if flags&hasKey != 0 {
			j.Key = keyspace.Hash(r.Number())
		}
		if flags&hasFetcher != 0 {
			j.Fetcher = r.Number()
		}
		delta.Put = append(delta.Put, j)
	}
	for ; done > 0 && r.Err() == nil; done-- {
		delta.Done = append(delta.Done, r.Number())
	}
	return delta
}

func readSummary(r *varints.Reader) Summary {
	return Summary{Jobs: r.Number(), Bytes: r.Number(), ScanFrom: r.Number(), FirstPart: r.Number(), FirstUncopied: r.Number()}
}

func readKept(r *varints.Reader, before Kept) Kept {
	k := Kept{Offset: before.Offset + r.Number(), Time: before.Time + r.Number(), Attempts: r.Number()}
	k.Status, k.Wait, k.CallID = Status(r.Below(int64(statuses))), r.Number(), string(r.Bytes(r.Number()))
	if k.Status.isInFlight() {
		k.Fetcher, k.Wait = k.Wait, 0
	}
	for i := range k.Parts {
		p := Part{Size: r.Number(), Entry: r.Number()}
		if p.Entry == 0 {
			p.Bytes = r.Bytes(p.Size)
		}
		k.Parts[i] = p
	}
	return k
}

// ParseDelta decodes what [Delta.Append] wrote.
func ParseDelta(b []byte) (Delta, error) {
	r := varints.NewReader(b)
	delta := readDelta(r)
	return delta, r.Err()
}

// ParseSummary decodes as much of an [Update] as a [State] needs.
func ParseSummary(b []byte) (Delta, Summary, error) {
	r := varints.NewReader(b)
	delta, summary := readDelta(r), readSummary(r)
	return delta, summary, r.Err()
}

// ParseUpdate decodes what [Update.Append] wrote. The parts' Bytes lie in b.
func ParseUpdate(b []byte) (Update, error) {
	r := varints.NewReader(b)
	u := Update{Delta: readDelta(r), Keeps: true, Summary: readSummary(r), Micros: r.Number()}
	var k Kept
	n := r.Number()
	if n > 0 && n < int64(r.Left()) {
		u.Kept = make([]Kept, 0, n)
	}
	for ; n > 0 && r.Err() == nil; n-- {
		k = readKept(r, k)
		u.Kept = append(u.Kept, k)
	}
	if r.Left() > 0 {
		readOrder(r, &u)
	}
	return u, r.Err()
}

func readOrder(r *varints.Reader, u *Update) {
	u.Ordered, u.Before, u.More = true, r.Number(), r.Number() != 0
	for i := range u.Kept {
		k := &u.Kept[i]
		k.Key = keyspace.Hash(r.Number())
		if k.Status == Parked {
			k.First, k.Count = k.Offset-r.Below(k.Offset), r.Below(maxRunJobs+1)
		}
	}
}
