package state

import (
	"slices"

	"github.com/roq-go/roq/internal/protocol/cluster"
)

// Report is a host's outcome of starting one of its placements.
type Report struct {
	Host  string // the host's ID
	Start cluster.Start
}

// placement returns the placement that r is about, and false if r is stale.
func (r Report) placement(s *cluster.State) (cluster.Placement, bool) {
	if q := s.Queues[r.Start.Queue]; q != nil && q.ID == r.Start.QueueID {
		for _, p := range q.Placements() {
			if p.ID == r.Start.ID && p.Epoch == r.Start.Epoch && p.Host == r.Host {
				return p, true
			}
		}
	}
	return cluster.Placement{}, false
}

// IsUnrecorded reports whether r is of a successful start that s does not show yet.
func (r Report) IsUnrecorded(s *cluster.State) bool {
	p, current := r.placement(s)
	return current && r.Start.Error == "" && (!p.Started || p.Ports != r.Start.Ports)
}

// Started records the successful starts among Reports, and skips the others.
type Started struct{ Reports []Report }

func (c Started) apply(d *draft) error {
	owners := map[blockKey]string{}
	for name, q := range d.Queues {
		for _, b := range q.Blocks {
			owners[blockKey{b.Host, b.First}] = name
		}
	}
	for _, r := range c.Reports {
		if !r.IsUnrecorded(&d.State) {
			continue
		}
		q := d.editQueue(r.Start.Queue)
		for _, p := range placementPointers(q) {
			if p.ID == r.Start.ID {
				p.Started, p.Ports, p.Relocations = true, r.Start.Ports, 0
			}
		}
		if key := (blockKey{r.Host, r.Start.Ports}); key.first != 0 && owners[key] != q.Name {
			d.takeBlock(key, owners[key])
			q.Blocks = append(q.Blocks, cluster.Block{Host: key.host, First: key.first, Monitor: r.Start.ID == cluster.MonitorID})
			owners[key] = q.Name
		}
	}
	return nil
}

type blockKey struct {
	host  string
	first int
}

// takeBlock removes a block from its host's freed blocks, or from the queue that owns it. A host binds an owned
// block only if it did not know the owner yet, and then the State must follow what the host has bound.
func (d *draft) takeBlock(key blockKey, owner string) {
	if i := slices.Index(d.Hosts[key.host].FreedBlocks, key.first); i >= 0 {
		h := d.editHost(key.host)
		h.FreedBlocks = slices.Delete(h.FreedBlocks, i, i+1)
	}
	if owner == "" {
		return
	}
	q := d.editQueue(owner)
	q.Blocks = slices.DeleteFunc(q.Blocks, func(b cluster.Block) bool { return key == blockKey{b.Host, b.First} })
	for _, p := range placementPointers(q) {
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

// RollBack undoes a launch that a host could not carry out. It has no effect if a successful retry or another
// change has followed the failure.
type RollBack struct {
	Launch Launch
	Failed Report
}

func (c RollBack) apply(d *draft) error {
	name := c.Failed.Start.Queue
	failed, current := c.Failed.placement(d.last)
	if !current || failed.Started || !d.Queues[name].Running {
		return nil
	}
	switch c.Launch {
	case LaunchCreate:
		return RemoveQueue{name}.apply(d)
	case LaunchStart:
		return StopQueue{name}.apply(d)
	case LaunchExchange:
		d.dropExchange(name, failed)
		return nil
	default:
		return invalid("cannot roll back a launch of the kind %q", c.Launch)
	}
}
