package hostmgr

import (
	"sync/atomic"
	"time"

	"github.com/roq-go/roq/exchange"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/monitor"
	"github.com/roq-go/roq/statmon"
)

// component is a transient Exchange, a replica of a durable one, or a Monitor with its Statistics Monitor.
type component struct {
	queue         string // the queue's name
	epoch, member int64
	began         time.Time
	stop          func()
	// notify has the reconciler look at the component again.
	notify func()
	// endWarmUp lets publishers in, because the queue's subscribers have attached.
	endWarmUp func()
	// Only the reconciler uses the next four: the first of the component's plain ports, the revision of the queue
	// that it was last given, and the latest verification of its replica.
	ports            int
	revision         int64
	verification     *verification
	stopVerification func()

	// halted is set on a replica that is kept from running while a salvage chooses among the replicas. salvaging
	// is set on the chosen one while its commit log is being rewritten.
	halted, salvaging bool
	// exchange is nil for a Monitor, and for a replica that is halted, salvaging or could not be opened.
	exchange *exchange.Exchange
	// ended is closed when the Exchange has ended. If it failed, err then says why.
	ended chan struct{}
	err   error
	// monitorHost is the host that the Exchange reports to, and addresses has the hosts of its Raft group's members.
	monitorHost atomic.Pointer[string]
	addresses   atomic.Pointer[map[uint64]string]

	monitor  *monitor.Monitor
	stats    *statmon.StatMonitor
	unlisted bool // set once a stopped Monitor has left the host's status, whose lock guards it
}

// hostedQueue is what runs here of one queue. The host's lock guards it.
type hostedQueue struct {
	components map[int64]*component // by the epoch in their keys
	// ended has the totals of the Exchanges that have ended, for as long as the queue has another here.
	ended queueCounters
}

func (q *hostedQueue) remove(epoch int64) {
	if x := q.components[epoch].exchange; x != nil {
		q.ended.addTotals(x.Status().Counters)
	}
	delete(q.components, epoch)
	for _, c := range q.components {
		if c.exchange != nil {
			return
		}
	}
	q.ended = queueCounters{}
}

func (c *component) hasEnded() bool { return isClosed(c.ended) }

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// failure returns the error with which the component has ended, if it has.
func (c *component) failure() error {
	if c.hasEnded() {
		return c.err
	}
	return nil
}

// mayRetry reports whether the component has failed for a cause that may pass, such as a full disk.
func (c *component) mayRetry() bool {
	err := c.failure()
	return err != nil && !replica.IsDamage(err)
}

// isOutdated reports whether the assignment needs a new component in the place of this one.
func (c *component) isOutdated(a assignment) bool {
	if a.queue == nil || a.queue.Name != c.queue { // After a restore, a queue may be adopted under another name.
		return true
	}
	salvaged := c.salvaging && c.hasEnded() && c.err == nil
	return a.placement.Epoch != c.epoch || a.replica.Member != c.member || a.placement.Salvaging != c.halted || salvaged
}

// update gives a running component its share of a new State.
func (c *component) update(state *cluster.State, a assignment) {
	c.revision = a.queue.Revision
	if a.isMonitor() {
		described := state.Describe(a.queue)
		c.stats.Update(described)
		c.monitor.Update(described)
		return
	}
	if c.exchange == nil {
		return
	}
	c.monitorHost.Store(new(state.HostName(a.queue.Monitor.Host)))
	if a.placement.Durable() {
		c.updateReplica(state, a)
	} else {
		c.exchange.Update(exchange.Desired{Level: level.Of(state.Level), Retiring: a.placement.Retiring})
	}
}
