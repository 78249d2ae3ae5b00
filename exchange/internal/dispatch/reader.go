package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/exchange/internal/calls"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

var (
	// errAwaitsRepair means that a job lies in a damaged part of the log.
	errAwaitsRepair = errors.New("it lies in a damaged part of the log: see 'roqctl queue verify --help'")
	// errChanged means that a job is no longer as it was described.
	errChanged = errors.New("the job has changed")
)

// lostError stands for the error of a dead job, if a salvage could not read that.
const lostError = "its error was lost with a damaged part of the log"

// keptReader reads the messages and errors of kept jobs. It is quick for jobs in order of offset.
type keptReader struct {
	*Dispatcher
	// batch is the rest of the batch that was read last. Its first message has the offset first.
	batch message.Batch
	first int64
	// updates has, for each kind of part, the update that such a part was last read from.
	updates [2]struct {
		index int64
		jobs  []jobs.Kept
	}
}

// reading calls use with a reader, once a pool has memory for large jobs.
func (d *Dispatcher) reading(ctx context.Context, pool *memory.Pool, use func(*keptReader) error) error {
	lease := pool.Lease()
	defer lease.Release()
	if store := d.all.Store; store.LargestBatch() > memory.Large {
		if err := lease.Wait(ctx, store.ReadCost()); err != nil {
			return err
		}
	}
	return use(&keptReader{Dispatcher: d})
}

// message returns a job's message, and its error if it is dead.
func (r *keptReader) message(job jobs.Kept) (jobs.Message, error) {
	frames, err := r.part(job, jobs.CopyPart)
	if err != nil {
		return jobs.Message{}, err
	}
	var messages message.Reader
	messages.Reset(message.Batch{Bytes: frames})
	if !messages.Next() {
		return jobs.Message{}, message.ErrMalformed
	}
	m := jobs.Message{Stamp: jobs.Stamp{Offset: job.Offset, Time: job.Time}, Bytes: frames, Key: job.Key, Dead: job.Status.IsDead()}
	r.annotate(&m, messages.Publisher())
	if m.Dead {
		var text []byte
		text, err = r.part(job, jobs.ErrorPart)
		m.Error = string(text)
	}
	return m, err
}

// annotate notes a message's TTL, and who waits for its result, if anyone. It reports false if the call is for another group.
func (d *Dispatcher) annotate(m *jobs.Message, publisher []byte) bool {
	if size := message.BlockSize(m.Bytes); size > 0 {
		if a, _ := message.ParseBlock(m.Bytes[:size]); a.TTL != 0 { // The Exchange has checked the block.
			m.TTLEnd = d.timeAtAge(m, a.TTL)
		}
	}
	m.CallID = calls.ID(publisher)
	if m.CallID == "" {
		return true
	}
	call := wire.ParseCall(m.CallID)
	if call.Timeout > 0 {
		m.Expires = d.timeAtAge(m, call.Timeout)
	}
	return call.Group == 0 || call.Group == wire.GroupHash(d.group.Config.Name)
}

// timeAtAge returns the scheduler's time at which a message has been stored for so long.
func (d *Dispatcher) timeAtAge(m *jobs.Message, age time.Duration) int64 {
	return max(d.now()+(age-d.all.Store.Age(m.Stamp)).Microseconds(), 1)
}

// part returns a part of a job, in memory of its own. Without a copy, that part is the original message. A
// job whose message is lost for good is dropped, as it is for subscribers.
func (r *keptReader) part(job jobs.Kept, part int) (bytes []byte, err error) {
	switch p := job.Parts[part]; {
	case p.Entry != 0:
		bytes, err = r.stored(job.Offset, part, p.Entry)
	case p.Size > 0 || part == jobs.ErrorPart:
		return p.Bytes, nil
	default:
		bytes, err = r.original(job.Offset)
	}
	if commitlog.IsHole(err) {
		return nil, errAwaitsRepair
	}
	if !errors.Is(err, msglog.ErrLost) {
		return slices.Clone(bytes), err
	}
	err = errChanged
	r.Do(func(s *jobs.Scheduler, _ int64) {
		switch {
		case !s.IsCurrent(job, part): // The part has moved since the job was described.
		case part == jobs.ErrorPart && job.Status != jobs.Parked:
			bytes, err = []byte(lostError), nil
		default:
			s.DropLost(job.Offset)
		}
	})
	return bytes, err
}

func (r *keptReader) stored(offset int64, part int, index int64) (_ []byte, err error) {
	last := &r.updates[part]
	if last.index != index {
		last.index = 0
		last.jobs, err = r.group.ReadKept(index)
		if err != nil {
			return nil, err
		}
		last.index = index
	}
	i := slices.IndexFunc(last.jobs, func(k jobs.Kept) bool { return k.Offset == offset && k.Parts[part].Bytes != nil })
	if i < 0 {
		return nil, fmt.Errorf("entry %d lacks a part of job %d", index, offset)
	}
	return last.jobs[i].Parts[part].Bytes, nil
}

func (r *keptReader) original(offset int64) (_ []byte, err error) {
	switch skip := offset - r.first; {
	case skip >= 0 && skip < r.batch.Count:
		r.batch = r.batch.Skip(skip)
	case r.all.Store.IsDamaged(offset):
		return nil, errAwaitsRepair
	default:
		r.batch, err = r.all.Store.BatchFrom(offset)
	}
	r.first = offset
	var messages message.Reader
	messages.Reset(r.batch)
	if !messages.Next() {
		return nil, cmp.Or(err, message.ErrMalformed)
	}
	return messages.Encoded(), nil
}

// isPassing reports whether a job's read has failed for a reason that need not stop the others.
func isPassing(err error) bool { return errors.Is(err, errAwaitsRepair) || errors.Is(err, errChanged) }
