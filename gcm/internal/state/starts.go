package state

import (
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// Report is a host's word on one of its placements.
type Report struct {
	Host  string // its ID
	Start cluster.Start
}

// Placement returns the placement that r is about, and false if r is stale.
func (r Report) Placement(s *cluster.State) (cluster.Placement, bool) {
	if q := s.Queues[r.Start.Queue]; q != nil && q.ID == r.Start.QueueID {
		for _, p := range q.Placements() {
			if p.ID == r.Start.ID && p.Epoch == r.Start.Epoch && p.Host == r.Host {
				return p, true
			}
		}
	}
	return cluster.Placement{}, false
}

// IsNews reports whether r tells of a successful start that s does not show.
func (r Report) IsNews(s *cluster.State) bool {
	p, current := r.Placement(s)
	return current && r.Start.Error == "" && (!p.Started || p.Ports != r.Start.Ports)
}

// Started records the reports that are news, and skips the others.
type Started struct{ Reports []Report }

func (d *draft) started(c Started) {
	owners := map[blockKey]string{}
	for name, q := range d.Queues {
		for _, b := range q.Blocks {
			owners[blockKey{b.Host, b.First}] = name
		}
	}
	for _, r := range c.Reports {
		if !r.IsNews(&d.State) {
			continue
		}
		q := d.editQueue(r.Start.Queue)
		for _, p := range editable(q) {
			if p.ID == r.Start.ID {
				p.Started, p.Ports, p.Relocations = true, r.Start.Ports, 0
			}
		}
		if key := (blockKey{r.Host, r.Start.Ports}); key.first != 0 && owners[key] != q.Name {
			d.release(key, owners[key])
			q.Blocks = append(q.Blocks, cluster.Block{Host: key.host, First: key.first, Monitor: r.Start.ID == cluster.MonitorID})
			owners[key] = q.Name
		}
	}
}

type blockKey struct {
	host  string
	first int
}

// release takes a block from its host's freed ones, or from the queue that owns it. A host can take
// an owned block only if it had not yet heard of the owner, and then what it has bound is the truth.
func (d *draft) release(key blockKey, owner string) {
	if i := slices.Index(d.Hosts[key.host].FreedBlocks, key.first); i >= 0 {
		h := d.editHost(key.host)
		h.FreedBlocks = slices.Delete(h.FreedBlocks, i, i+1)
	}
	if owner == "" {
		return
	}
	q := d.editQueue(owner)
	q.Blocks = slices.DeleteFunc(q.Blocks, func(b cluster.Block) bool { return key == blockKey{b.Host, b.First} })
	for _, p := range editable(q) {
		if key == (blockKey{p.Host, p.Ports}) {
			p.Started, p.Ports = false, 0
		}
	}
}

// Launch is a kind of change that asks hosts to start something.
type Launch string

// The kinds of launch.
const (
	LaunchCreate   Launch = "create"
	LaunchStart    Launch = "start"
	LaunchExchange Launch = "exchange"
)

// RollBack undoes a launch that a host could not carry out. It has no effect if the failure has
// been overtaken, by a successful retry or by another change.
type RollBack struct {
	Launch Launch
	Failed Report
}

func (d *draft) rollBack(c RollBack) error {
	name := c.Failed.Start.Queue
	failed, current := c.Failed.Placement(d.last)
	if !current || failed.Started || !d.Queues[name].Running {
		return nil
	}
	switch c.Launch {
	case LaunchCreate:
		return d.removeQueue(name)
	case LaunchStart:
		return d.stopQueue(name)
	case LaunchExchange:
		d.dropExchange(name, failed)
		return nil
	default:
		return bsonproto.Failf(bsonproto.ReasonInvalid, "cannot roll back a launch of the kind %q", c.Launch)
	}
}
