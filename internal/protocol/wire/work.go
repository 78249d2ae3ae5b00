package wire

import (
	"encoding/binary"
	"iter"

	"github.com/roq-go/roq/bsonproto"
)

// The services of work queues, each at a durable Exchange's leader.
const (
	Work    Service = "work"
	Results Service = "results"
	Dead    Service = "dead"
)

// From a worker.
const (
	// Capacity says that it has Count free slots. That is advice, and reserves nothing.
	Capacity Kind = 'K'
	// Take answers an [Offer]: it has reserved Seq slots, and has Count more.
	Take Kind = 'T'
	// Ack has the offsets of finished jobs as its body, and Extend those that need more time.
	Ack    Kind = 'A'
	Extend Kind = 'L'
	// Nack gives back the job at Offset, to be tried again in Sent microseconds. The body says why.
	Nack Kind = 'N'
	// Result acks the job at Offset, and has its result as the body. To a caller, it answers call
	// number Seq, and Count is 1 if the job is dead and the body is its last error.
	Result Kind = 'D'
)

// To a worker.
const (
	// Offer says that about Count jobs wait.
	Offer Kind = 'W'
	// Job has the message at Offset as its body, for attempt number Seq. In a list of dead jobs, the
	// body starts with Count bytes of its last error.
	Job Kind = 'J'
	// Served ends the answer to a [Take], or to a request about Count dead jobs.
	Served Kind = 'S'
	// Values has [SharedValues] as its body.
	Values Kind = 'V'
)

const (
	// MaxTake bounds the slots of one [Take].
	MaxTake = 4096
	// MaxError is how much is kept of a job's last error.
	MaxError = 1024
	// CallPrefix starts the ID frame, "call:CALLER:N", of a job whose result is waited for.
	CallPrefix = "call:"
)

// Action is what to do with a group's dead jobs.
type Action string

// The actions.
const (
	List  Action = "list"
	Retry Action = "retry"
	Purge Action = "purge"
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

// Offsets yields those in such a body.
func Offsets(body []byte) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for ; len(body) >= 8 && yield(int64(binary.BigEndian.Uint64(body))); body = body[8:] {
			continue
		}
	}
}

// Overrun is the error with which a handler gives a job back while its worker is still busy with it.
// The slot stays taken until Over is closed, so that other jobs do not time out waiting behind it.
type Overrun struct {
	Cause error
	Over  <-chan struct{}
}

func (o *Overrun) Error() string { return o.Cause.Error() }
