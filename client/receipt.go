package client

import "context"

// Receipt tells what becomes of a message that [Publisher.PublishAsync] has taken. It holds none of the
// message's bytes, may be copied or dropped, and stays valid after the publisher is closed.
type Receipt struct{ outcome *batchOutcome }

// Done returns a channel that is closed once the message is confirmed or given up.
func (r Receipt) Done() <-chan struct{} { return r.outcome.done }

// Wait returns nil once the message is confirmed. If the message is given up, the error wraps the cause,
// such as [ErrNoRoom] or [ErrDeliveryTimeout]. If ctx ends first, the publisher keeps trying.
func (r Receipt) Wait(ctx context.Context) error {
	select {
	case <-r.outcome.done:
	case <-ctx.Done():
	}
	select { // If both have happened, the outcome wins.
	case <-r.outcome.done:
		return r.outcome.err
	default:
		return context.Cause(ctx)
	}
}

// batchOutcome is shared by the receipts of one batch, so that a receipt costs no allocation.
type batchOutcome struct {
	done chan struct{}
	// These are set before done is closed. epoch is that of the Exchange which has confirmed the batch.
	err   error
	epoch int64
}

func (o *batchOutcome) resolve(err error) {
	o.err = err
	close(o.done)
}
