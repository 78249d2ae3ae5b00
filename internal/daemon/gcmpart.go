package daemon

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/gcm"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/metric"
	"github.com/roq-go/roq/internal/notify"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// gcmPart runs a GCM for as long as this node is a member, which an operator may change at any time.
type gcmPart struct {
	config  gcm.Config
	running atomic.Pointer[gcm.GCM]
	// state is the newest that the host has heard of.
	state atomic.Pointer[cluster.State]
	heard notify.Signal
}

func newGCMPart(config gcm.Config) *gcmPart {
	p := &gcmPart{config: config, heard: notify.NewSignal()}
	p.state.Store(new(cluster.State))
	return p
}

func (p *gcmPart) bind(config gcm.Config) error {
	g, err := gcm.New(config)
	p.running.Store(g)
	return err
}

func (p *gcmPart) onState(s *cluster.State) {
	p.state.Store(s)
	p.heard.Notify()
}

func (p *gcmPart) run(ctx context.Context) error {
	retry := backoff.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	for {
		if g := p.running.Load(); g != nil {
			if err := g.Run(ctx); err != nil || ctx.Err() != nil {
				return err
			}
			p.running.Store(nil)
			p.config.Log.Warn("this roqd's GCM was removed, and has deleted its state; take it out of --gcm, or it joins again at its next start")
			retry.Reset()
		} else if config, invited := p.invitation(); invited {
			err := p.bind(config)
			if err == nil {
				continue
			}
			p.config.Log.Error("cannot start the GCM that was added here; will keep trying", "cause", withRemedy(err))
		} else {
			select {
			case <-p.heard:
				continue
			case <-ctx.Done():
			}
		}
		if !retry.Wait(ctx) {
			return nil
		}
	}
}

// invitation returns how to start a GCM, if the State wants one here.
func (p *gcmPart) invitation() (config gcm.Config, invited bool) {
	config = p.config
	config.Peers, config.Founder, config.Restore = slices.Clone(config.Peers), false, ""
	for _, m := range p.state.Load().GCMs {
		if m.Host == config.Mesh.Name() {
			config.Invitation = m.Member
		} else {
			config.Peers = append(config.Peers, m.Lookup)
		}
	}
	return config, config.Invitation != 0
}

func (p *gcmPart) otherNames() []string {
	if g := p.running.Load(); g != nil {
		return g.OtherNames(context.Background())
	}
	return nil
}

func (p *gcmPart) ready() error {
	if g := p.running.Load(); g != nil {
		return g.Ready()
	}
	return nil
}

func (p *gcmPart) collect(sink metric.Sink) {
	if g := p.running.Load(); g != nil {
		g.Metrics().Collect(sink)
	}
}
