package exchange

import (
	"context"
	"time"

	"github.com/roq-go/roq/internal/memory"
)

const (
	// reservationWait is how long a worker's acks may lie unread while it waits for memory.
	reservationWait = 100 * time.Millisecond
	// reservationExpiry is how long it then keeps its place among the waiting leases, for its next request.
	reservationExpiry = 2 * time.Second
)

// jobReservation is a worker's claim on the memory budget, for the large jobs that it asks for.
type jobReservation struct {
	lease   memory.Lease
	size    int
	granted bool
	expiry  *time.Timer // nil until it has had to wait
}

// await reports whether large jobs of this total size may be sent now.
func (r *jobReservation) await(ctx context.Context, size int) bool {
	r.size = max(r.size, size) // Asking for another size would lose the place among the waiting leases.
	r.granted = size > 0 && r.lease.Try(size)
	if size == 0 || r.granted {
		return true
	}
	if r.expiry == nil {
		r.expiry = time.AfterFunc(reservationExpiry, r.lease.Release)
	}
	r.expiry.Reset(reservationExpiry)
	ctx, cancel := context.WithTimeout(ctx, reservationWait)
	defer cancel()
	r.granted = r.lease.Wait(ctx, r.size) == nil
	return r.granted
}

// release must follow the writing of the jobs, since the outbox then counts them.
func (r *jobReservation) release() {
	if r.granted {
		r.lease.Release()
		r.size, r.granted = 0, false
	}
}

func (r *jobReservation) close() {
	if r.expiry != nil {
		r.expiry.Stop()
	}
	r.lease.Close()
}
