package relay

import (
	"context"
	"errors"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/memory"
)

// Call is the client's CallWith, once the memory budget has room for the job. Config must have an OnSent.
func (r *Relay) Call(ctx context.Context, config client.CallConfig, key, payload []byte) ([]byte, error) {
	c, err := r.Client(ctx)
	if err != nil {
		return nil, err
	}
	if len(payload) > memory.Large {
		lease := r.config.Memory.Pool(memory.GatewayPublish).Lease() // It covers the payload until the client counts its copy.
		defer lease.Release()
		if err := lease.Wait(ctx, len(payload)); err != nil {
			return nil, err
		}
		onSent := config.OnSent
		config.OnSent = func() {
			lease.Release()
			onSent()
		}
	}
	return c.CallWith(ctx, config, key, payload)
}

// SettlesCall reports whether the failure of a call that was sent tells if its job has run.
func SettlesCall(err error) bool {
	return errors.Is(err, client.ErrJobDead) || errors.Is(err, client.ErrNoWorker) || errors.Is(err, client.ErrSeveralGroups) ||
		errors.Is(err, client.ErrNoRoom)
}
