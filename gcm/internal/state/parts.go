package state

import (
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

// This file has the changes to one part of a queue: it starts, moves, retires and is dropped.

// Report is a host's outcome of starting one of its placements.
type Report struct {
	Host  string // the host's ID
	Start cluster.Start
}

// placement returns the placement that r is about, and false if r is stale.
func (r Report) placement(s *cluster.State) (cluster.Placement, bool) {
	if q := s.Queues.Get(r.Start.Queue); q != nil && q.ID == r.Start.QueueID {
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
	var owners map[blockKey]string
	if slices.ContainsFunc(c.Reports, func(r Report) bool { return r.Start.Ports != 0 }) {
		owners = blockOwners(d.last)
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

// blockOwners returns the name of the queue that has each block.
func blockOwners(s *cluster.State) map[blockKey]string {
	owners := map[blockKey]string{}
	for q := range s.Queues.Where(cluster.HasBlocks) {
		for _, b := range q.Blocks {
			owners[blockKey{b.Host, b.First}] = q.Name
		}
	}
	return owners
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
	if !current || failed.Started || !d.Queues.Get(name).Running {
		return nil
	}
	switch c.Launch {
	case LaunchCreate:
		return RemoveQueue{Queue: name}.apply(d)
	case LaunchStart:
		return StopQueue{name}.apply(d)
	case LaunchExchange:
		return d.discardExchange(name, failed)
	default:
		return invalid("cannot roll back a launch of the kind %q", c.Launch)
	}
}

// maxGoneFronts bounds [cluster.Queue.GoneFronts]. No plain publisher misses that many moves.
const maxGoneFronts = 8

// maxEnds bounds [cluster.Queue.Ends]. A reader that is further behind gets a gap of unknown size.
const maxEnds = 64

// Relocate restarts a Monitor or an Exchange on the host with the ID Host. It has no effect unless
// the placement still has this Epoch.
type Relocate struct {
	Queue string
	ID    int
	Epoch int64
	Host  string
	// Readers is the [cluster.Placement.Readers] of the next run.
	Readers *int `bson:",omitempty" level:"2"`
}

// Retire asks an Exchange to end once its clients are done with it.
type Retire struct {
	Queue string
	ID    int
	// Discard deletes a durable Exchange at once, with its messages.
	Discard bool
	// Purpose is set for a keyed queue.
	Purpose *cluster.Purpose `bson:",omitempty" level:"2"`
}

// Drop removes a retiring Exchange that has ended, or a transient one whose host is lost.
type Drop struct{ Run cluster.Run }

func (c Relocate) apply(d *draft) error {
	d.relocate(c)
	return nil
}

func (d *draft) relocate(c Relocate) {
	matches := func(p cluster.Placement) bool { return p.ID == c.ID && p.Epoch == c.Epoch && !p.Durable() }
	if q := d.Queues.Get(c.Queue); q == nil || d.Hosts[c.Host] == nil || !slices.ContainsFunc(q.Placements(), matches) {
		return
	}
	q := d.editQueue(c.Queue)
	for _, p := range placementPointers(q) {
		if !matches(*p) {
			continue
		}
		d.recordGoneFront(q, *p)
		p.Host, p.Ports, p.Started = c.Host, 0, false
		p.Relocations++
		if q.Running { // A stopped queue gets its epochs when it starts.
			restartPlacement(q, p)
			p.Readers = c.Readers
		}
	}
}

func (c Retire) apply(d *draft) error {
	q, err := RunningQueue(d.last, c.Queue)
	if err != nil {
		return err
	}
	stays := func(p cluster.Placement) bool { return p.ID != c.ID && !p.Retiring }
	_, i, err := d.findExchange(c.Queue, c.ID)
	switch {
	case err != nil:
		return err
	case q.Exchanges[i].Retiring && !c.Discard:
		return nil
	case !slices.ContainsFunc(q.Exchanges, stays):
		return conflict("Exchange %d is the last that runs for %s: add another first, or stop the queue", c.ID, q.Name)
	case !slices.ContainsFunc(q.Exchanges, func(p cluster.Placement) bool { return stays(p) && p.Started }):
		return conflict("no other Exchange of %s has started yet: ask again when one runs", q.Name)
	}
	if c.Discard && q.Storage != nil {
		return d.discardExchange(q.Name, q.Exchanges[i])
	}
	p := &d.editQueue(c.Queue).Exchanges[i]
	p.Retiring, p.Purpose = true, c.Purpose
	return nil
}

func (c Drop) apply(d *draft) error {
	q := d.Queues.Get(c.Run.Queue)
	if q == nil || q.ID != c.Run.QueueID {
		return nil
	}
	for _, p := range q.Exchanges {
		// A durable Exchange may have been unsealed just after it ended.
		if p.Epoch == c.Run.Epoch && (p.Retiring || p.Durable() && len(q.Exchanges) > 1) {
			if err := d.discardExchange(q.Name, p); err != nil {
				return err
			}
			if c.Run.End != nil {
				edited := d.editQueue(q.Name)
				edited.Ends = appendBounded(edited.Ends, bsonproto.End{Epoch: p.Epoch, Offset: *c.Run.End}, maxEnds)
				keepPositions(edited, c.Run.Subscribers)
			}
		}
	}
	return nil
}

// discardExchange drops an Exchange that may still have keys.
func (d *draft) discardExchange(queue string, p cluster.Placement) error {
	keys, err := keysWithout(d.Queues.Get(queue), p.ID)
	if err == nil {
		d.dropExchange(queue, p)
		d.editQueue(queue).Keys = keys
	}
	return err
}

func (d *draft) dropExchange(queue string, p cluster.Placement) {
	q := d.editQueue(queue)
	d.recordGoneFront(q, p)
	q.Exchanges = slices.DeleteFunc(q.Exchanges, func(other cluster.Placement) bool { return other.ID == p.ID })
	for _, r := range p.Replicas {
		d.addTombstone(q.ID, r.Member)
	}
}

func (d *draft) dropRetiring(queue string, chosen func(cluster.Placement) bool) {
	for _, p := range slices.Clone(d.Queues.Get(queue).Exchanges) {
		if p.Retiring && !p.Durable() && chosen(p) {
			d.dropExchange(queue, p)
		}
	}
}

// recordGoneFront keeps the plain address that an Exchange is leaving, so that its publishers can be told.
func (d *draft) recordGoneFront(q *cluster.Queue, p cluster.Placement) {
	if front := d.PlainAddress(p, cluster.FrontPort); front != "" && p.ID != cluster.MonitorID {
		q.GoneFronts = appendBounded(q.GoneFronts, front, maxGoneFronts)
	}
}
