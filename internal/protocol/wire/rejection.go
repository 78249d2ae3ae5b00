package wire

// Rejected goes from a transient Exchange to a caller, in the place of a [Result].
const Rejected Kind = 'Z'

// Rejection says why a transient Exchange gives a call's job to no worker.
type Rejection int64

// The rejections.
const (
	NoWorker      Rejection = iota + 1 // no group with a worker is there for the job
	SeveralGroups                      // the call names no group, and more than one matches
	NoRoom                             // the group holds all the jobs that it can
	TimedOut                           // the call's timeout has passed
	InDoubt                            // another Exchange may have had the job run
)

// RejectedFrame ends a call whose job this Exchange has not had run, and will not.
type RejectedFrame struct {
	Call int64
	Why  Rejection
	// Detail says it in words.
	Detail []byte
}

// Frame encodes r.
func (r RejectedFrame) Frame() Frame {
	return Frame{Kind: Rejected, numbers: numbers{1: r.Call, 2: int64(r.Why)}, Body: r.Detail}
}

// Rejected decodes a frame of the kind [Rejected].
func (f Frame) Rejected() RejectedFrame {
	return RejectedFrame{Call: f.numbers[1], Why: Rejection(f.numbers[2]), Detail: f.Body}
}
