package wire

import (
	"encoding/binary"
	"errors"
	"iter"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/message"
)

// The frames from a worker, and then those to it. A job is named by the offset of its message.
const (
	Capacity Kind = 'K'
	Take     Kind = 'T'
	Ack      Kind = 'A' // the body has the [Offsets] of jobs that are done
	Extend   Kind = 'L' // the body has the [Offsets] of jobs that need more time
	Return   Kind = 'b' // the body has the [Offsets] of jobs that came ahead, and will not be started
	Nack     Kind = 'N'
	Result   Kind = 'D' // also from the Exchange to a caller, as an [OutcomeFrame]

	Offer  Kind = 'W'
	Job    Kind = 'J'
	Served Kind = 'S'
	Values Kind = 'V' // the body is [SharedValues]
	// Recorded goes only to a worker of level 2 or more.
	Recorded Kind = 'Q'
)

const (
	// MaxTake bounds the slots of one [Take].
	MaxTake = 4096
	// MaxError is how much is kept of a job's last error.
	MaxError = 1024
	// MaxChosen bounds the Offsets in a [Hello].
	MaxChosen = 1000
	// MaxTakeWait is how long a take that waits may get jobs. After that, its worker might be gone.
	MaxTakeWait = 10 * time.Millisecond
	// AheadLimit is how long after its take a job that came ahead may be started.
	AheadLimit = 500 * time.Millisecond
)

// CapacityFrame says how many free slots a worker has. That is advice, and reserves nothing.
type CapacityFrame struct{ Free int64 }

// Frame encodes c.
func (c CapacityFrame) Frame() Frame { return Frame{Kind: Capacity, numbers: numbers{2: c.Free}} }

// Capacity decodes a frame of the kind [Capacity].
func (f Frame) Capacity() CapacityFrame { return CapacityFrame{Free: f.numbers[2]} }

// OfferFrame tells a worker about how many jobs are waiting.
type OfferFrame struct {
	Jobs int64
	// Ahead says that the next of them may be taken without a slot.
	Ahead bool
}

// Frame encodes o.
func (o OfferFrame) Frame() Frame {
	return Frame{Kind: Offer, numbers: numbers{1: boolNumber(o.Ahead), 2: o.Jobs}}
}

// Offer decodes a frame of the kind [Offer].
func (f Frame) Offer() OfferFrame { return OfferFrame{Jobs: f.numbers[2], Ahead: f.numbers[1] != 0} }

// TakeFrame answers an offer. The worker has reserved slots for jobs, and has Free more.
type TakeFrame struct {
	Reserved, Free int64
	// Ahead is how many jobs it takes beyond the reserved slots.
	Ahead int64
	// Waits says that there was no offer. The take is served in place of the next offer, or else before the next take.
	Waits bool
}

// Frame encodes t.
func (t TakeFrame) Frame() Frame {
	return Frame{Kind: Take, numbers: numbers{boolNumber(t.Waits), t.Reserved, t.Free, t.Ahead}}
}

// Take decodes a frame of the kind [Take].
func (f Frame) Take() TakeFrame {
	return TakeFrame{Waits: f.numbers[0] != 0, Reserved: f.numbers[1], Free: f.numbers[2], Ahead: f.numbers[3]}
}

// JobFrame carries one job, to a worker or in a list of dead jobs.
type JobFrame struct {
	Offset, Attempt int64
	// StoredMicros is the Unix time at which the Exchange stored the message.
	StoredMicros int64
	// Dead tells a worker not to run the job, but to publish it where the group wants its dead jobs, and
	// to answer with a nack of the kind [Reported]. Error is a dead job's last error.
	Dead  bool
	Error string
	// Ahead says that the job has no slot. It is not known to have begun until the worker extends it.
	Ahead bool
	// Message is a batch of one message.
	Message message.Batch
}

// The flags of a job.
const (
	jobIsDead = 1 << iota
	jobIsAhead
)

// Frame encodes j.
func (j JobFrame) Frame() Frame {
	body := j.Message.Bytes
	if j.Error != "" {
		body = append([]byte(j.Error), body...)
	}
	flags := boolNumber(j.Dead)*jobIsDead | boolNumber(j.Ahead)*jobIsAhead
	return Frame{Kind: Job, numbers: numbers{flags, j.Attempt, int64(len(j.Error)), j.Offset, j.StoredMicros}, Body: body}
}

// Job decodes a frame of the kind [Job].
func (f Frame) Job() (JobFrame, error) {
	errorSize := f.numbers[2]
	if errorSize < 0 || errorSize > int64(len(f.Body)) {
		return JobFrame{}, errors.New("it sent a malformed dead job")
	}
	return JobFrame{
		Dead: f.numbers[0]&jobIsDead != 0, Ahead: f.numbers[0]&jobIsAhead != 0, Attempt: f.numbers[1], Offset: f.numbers[3], StoredMicros: f.numbers[4],
		Error: string(f.Body[:errorSize]), Message: message.Batch{Bytes: f.Body[errorSize:], Count: 1},
	}, nil
}

// ServedFrame ends the answer to a take, or to an [Action], for which it counts the jobs concerned.
// For [PurgeMessages], it counts the stored messages in Jobs, the delayed ones in Delayed, and last values in Values.
type ServedFrame struct{ Jobs, Delayed, Values int64 }

// Frame encodes s.
func (s ServedFrame) Frame() Frame {
	return Frame{Kind: Served, numbers: numbers{1: s.Delayed, 2: s.Jobs, 3: s.Values}}
}

// Served decodes a frame of the kind [Served].
func (f Frame) Served() ServedFrame {
	return ServedFrame{Delayed: f.numbers[1], Jobs: f.numbers[2], Values: f.numbers[3]}
}

// RecordedFrame tells a worker which of its answers a change of leader can no longer lose. It keeps the
// others, and sends them again first on its next connection. The leader sends this frame with its next
// [Served] or heartbeat, and as the last frame after the worker has closed its half of the connection.
type RecordedFrame struct {
	// Answers counts the frames of the kinds [Ack], [Nack] and [Result] from the connection's start.
	Answers int64
}

// Frame encodes r.
func (r RecordedFrame) Frame() Frame { return Frame{Kind: Recorded, numbers: numbers{2: r.Answers}} }

// Recorded decodes a frame of the kind [Recorded].
func (f Frame) Recorded() RecordedFrame { return RecordedFrame{Answers: f.numbers[2]} }

// NackKind says why a worker gives a job back. A leader of level 1 takes every kind for [Failed].
type NackKind int64

// The kinds of nack.
const (
	Failed     NackKind = iota // the attempt has failed
	Fatal                      // no further attempt can succeed, so the job is dead
	NotStarted                 // the job has not run, and keeps its attempt
	Reported                   // the job was sent as dead, and the worker has published it; Reason is the DeadTo that it went by
	Detached                   // the job stays in flight without this connection; see [ExtendDetached]
)

// NackFrame gives back a job.
type NackFrame struct {
	// Attempt is that of the [JobFrame], so that a nack which is sent again cannot fail a later attempt.
	// Workers of level 1 send 0.
	Offset, Attempt int64
	Kind            NackKind
	// DelayMicros is how long to wait before the next attempt. 0 asks for the usual back-off.
	DelayMicros int64
	Reason      []byte
}

// Frame encodes n.
func (n NackFrame) Frame() Frame {
	return Frame{Kind: Nack, numbers: numbers{1: n.Attempt, 2: int64(n.Kind), 3: n.Offset, 4: n.DelayMicros}, Body: n.Reason}
}

// Nack decodes a frame of the kind [Nack].
func (f Frame) Nack() NackFrame {
	return NackFrame{Attempt: f.numbers[1], Kind: NackKind(f.numbers[2]), Offset: f.numbers[3], DelayMicros: f.numbers[4], Reason: f.Body}
}

// ResultFrame acks a job that has a caller, with its result.
type ResultFrame struct {
	// Attempt is set in an ordered group, where an ack that comes late must not end a later attempt. There an [Ack]
	// is only for first attempts.
	Offset, Attempt int64
	Result          []byte
}

// Frame encodes r.
func (r ResultFrame) Frame() Frame {
	return Frame{Kind: Result, numbers: numbers{1: r.Attempt, 3: r.Offset}, Body: r.Result}
}

// Result decodes a frame of the kind [Result].
func (f Frame) Result() ResultFrame {
	return ResultFrame{Offset: f.numbers[3], Attempt: f.numbers[1], Result: f.Body}
}

// OutcomeFrame tells a caller how one of its calls has ended.
type OutcomeFrame struct {
	Call int64
	// Body is the result or, if the job is Dead, its last error.
	Dead bool
	Body []byte
}

// Frame encodes o.
func (o OutcomeFrame) Frame() Frame {
	return Frame{Kind: Result, numbers: numbers{1: o.Call, 2: boolNumber(o.Dead)}, Body: o.Body}
}

// Outcome decodes a frame of the kind [Result].
func (f Frame) Outcome() OutcomeFrame {
	return OutcomeFrame{Call: f.numbers[1], Dead: f.numbers[2] != 0, Body: f.Body}
}

// Action is what the service [Dead] does with a group's jobs.
type Action string

// The actions. A leader of level 1 knows only the first three, and lists all dead jobs whatever is asked.
const (
	List  Action = "list" // the dead jobs after Hello.Offset, oldest first; at most Hello.Limit, unless that is 0
	Retry Action = "retry"
	Purge Action = "purge"

	RetryChosen  Action = "retry-chosen" // the dead jobs among Hello.Offsets
	PurgeChosen  Action = "purge-chosen"
	PurgeWaiting Action = "purge-waiting" // all jobs that are neither dead nor in flight
	Rewind       Action = "rewind"        // to the start that the Hello gives, as for a subscriber

	// AwaitIdle waits until the running jobs of a paused, ordered group cannot overlap with any that are then repeated.
	AwaitIdle Action = "await-idle"

	// PurgeMessages is for no group. It deletes the messages before the start that the Hello gives. If that
	// is now, it deletes the delayed ones too.
	PurgeMessages Action = "purge-messages"
	PreviewPurge  Action = "preview-purge" // only counts
)

// SharedValues are a queue's values. Of two sets, the one with the higher revision holds.
type SharedValues struct {
	Revision int64             `bson:"revision"`
	Values   []bsonproto.Value `bson:"values"`
}

// AppendOffset appends a job's offset to the body of an [Ack] or an [Extend].
func AppendOffset(dst []byte, offset int64) []byte {
	return binary.BigEndian.AppendUint64(dst, uint64(offset))
}

// Offsets yields the offsets in the body of an [Ack] or an [Extend].
func Offsets(body []byte) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for ; len(body) >= 8; body = body[8:] {
			if !yield(int64(binary.BigEndian.Uint64(body))) {
				return
			}
		}
	}
}
