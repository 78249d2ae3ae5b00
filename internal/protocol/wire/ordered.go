package wire

import (
	"time"

	"github.com/roq-go/roq/bsonproto"
)

// Extended goes to a worker of an ordered group, in answer to an [Extend] that has a token.
const Extended Kind = 'l'

// HangUpGrace is how long an ordered group keeps a job for a worker that has closed its connection, or whose process has ended.
const HangUpGrace = 5 * time.Second

// ExtendFrame restarts the ack timeouts of some jobs. With a Token that is not 0, it asks for an [ExtendedFrame].
type ExtendFrame struct {
	Token   int64
	Offsets []byte
}

// Frame encodes e.
func (e ExtendFrame) Frame() Frame {
	return Frame{Kind: Extend, numbers: numbers{e.Token}, Body: e.Offsets}
}

// Extend decodes a frame of the kind [Extend].
func (f Frame) Extend() ExtendFrame { return ExtendFrame{Token: f.numbers[0], Offsets: f.Body} }

// ExtendedFrame lists the jobs of an [ExtendFrame] that the worker has. No leader gives their keys to another worker within
// AckTimeout of when that frame was sent, unless the worker hangs up: see [HangUpGrace].
type ExtendedFrame struct {
	Token      int64
	AckTimeout time.Duration
	Offsets    []byte
}

// Frame encodes e.
func (e ExtendedFrame) Frame() Frame {
	return Frame{Kind: Extended, numbers: numbers{0: e.Token, 4: e.AckTimeout.Microseconds()}, Body: e.Offsets}
}

// Extended decodes a frame of the kind [Extended].
func (f Frame) Extended() ExtendedFrame {
	return ExtendedFrame{Token: f.numbers[0], AckTimeout: time.Duration(f.numbers[4]) * time.Microsecond, Offsets: f.Body}
}

// NeedsPause reports whether a group must be paused for the action. That is so if it could make a key's earlier jobs run at
// one Exchange beside its later ones at another. A dead job that holds its key has let no later one run.
func (a Action) NeedsPause(queue bsonproto.Queue, group bsonproto.Group) bool {
	retries := a == Retry || a == RetryChosen
	return group.Ordered && len(queue.Exchanges) > 1 && (a == Rewind || a == AwaitIdle || retries && !group.HoldOnDead)
}
