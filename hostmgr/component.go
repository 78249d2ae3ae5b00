package hostmgr

import (
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/exchange"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/monitor"
	"github.com/roq-go/roq/statmon"
)

// part is an Exchange, a replica of one, or a Monitor with its Statistics Monitor.
type part struct {
	queue         string // its name
	epoch, member int64
	began         time.Time
	stop          func()
	// endWarmUp lets publishers in, because the queue's subscribers have attached.
	endWarmUp func()
	// Only the reconciler uses these: its block, the revision of the queue as it was last told it,
	// and the latest reading of its replica.
	ports        int
	revision     int64
	verification *verification

	// halted is set on a replica that is kept from running, and salvaging on one whose log is being made.
	halted, salvaging bool
	// exchange is nil for those, and for a replica that could not be opened.
	exchange *exchange.Exchange
	// ended is closed when the Exchange has, and err then says why, if it failed.
	ended chan struct{}
	err   error
	// monitorHost is where the Exchange reports to, and addresses where its group's members are.
	monitorHost atomic.Pointer[string]
	addresses   atomic.Pointer[map[uint64]string]

	monitor *monitor.Monitor
	stats   *statmon.StatMonitor
}

func (p *part) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

func (p *part) failure() error {
	if p.hasEnded() {
		return p.err
	}
	return nil
}

// isOutdated reports whether d needs another part than p.
func (p *part) isOutdated(d duty) bool {
	salvaged := p.salvaging && p.hasEnded() && p.err == nil
	return d.placement.Epoch != p.epoch || d.replica.Member != p.member || d.placement.Salvaging != p.halted || salvaged
}

func (p *part) update(state *cluster.State, d duty) {
	p.revision = d.queue.Revision
	if d.isMonitor() {
		described := state.Describe(d.queue)
		p.stats.Update(described)
		p.monitor.Update(described)
		return
	}
	if p.exchange == nil {
		return
	}
	p.monitorHost.Store(new(state.HostName(d.queue.Monitor.Host)))
	if d.placement.Durable() {
		p.updateReplica(state, d)
	} else {
		p.exchange.Update(exchange.Desired{Level: level.Of(state.Level), Retiring: d.placement.Retiring})
	}
}
