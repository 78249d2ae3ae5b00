package daemon

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/gcm"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// gcmRunner runs a GCM for as long as this node is one of its members, which an operator may change at any time.
type gcmRunner struct {
	config  gcm.Config
	running atomic.Pointer[gcm.GCM]
	// state is the newest State that the host manager has received.
	state        atomic.Pointer[cluster.State]
	stateChanged notify.Signal
}

func newGCMRunner(config gcm.Config) *gcmRunner {
	r := &gcmRunner{config: config, stateChanged: notify.NewSignal()}
	r.state.Store(new(cluster.State))
	return r
}

func (r *gcmRunner) bind(config gcm.Config) error {
	g, err := gcm.New(config)
	r.running.Store(g)
	return err
}

func (r *gcmRunner) onState(s *cluster.State) {
	r.state.Store(s)
	r.stateChanged.Notify()
}

func (r *gcmRunner) run(ctx context.Context) error {
	retry := backoff.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	for {
		if g := r.running.Load(); g != nil {
			if err := g.Run(ctx); err != nil || ctx.Err() != nil {
				return err
			}
			r.running.Store(nil)
			r.config.Log.Warn("this roqd's GCM was removed, and has deleted its state; take it out of --gcm, or it joins again at its next start")
			retry.Reset()
		} else if config, invited := r.invitation(); invited {
			err := r.bind(config)
			if err == nil {
				continue
			}
			r.config.Log.Error("cannot start the GCM that was added here; will keep trying", "cause", withRemedy(err))
		} else if r.stateChanged.Wait(ctx) {
			continue
		}
		if !retry.Wait(ctx) {
			return nil
		}
	}
}

// invitation returns how to start a GCM, if the State wants one here.
func (r *gcmRunner) invitation() (config gcm.Config, invited bool) {
	config = r.config
	config.Peers, config.Founder, config.Restore = slices.Clone(config.Peers), false, ""
	for _, m := range r.state.Load().GCMs {
		if m.Host == config.Mesh.Name() {
			config.Invitation = m.Member
		} else {
			config.Peers = append(config.Peers, m.Lookup)
		}
	}
	return config, config.Invitation != 0
}
