package planner

import (
	"cmp"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/units"
)

// PlaceImport returns the IDs of the hosts that are to stage so many Exchanges.
func (v View) PlaceImport(exchanges int) (hosts []string, _ error) {
	var placed []cluster.Placement
	for range exchanges {
		host, err := v.leastLoaded(placed)
		if err != nil {
			return nil, err
		}
		hosts, placed = append(hosts, host), append(placed, cluster.Placement{Host: host})
	}
	return hosts, nil
}

// PlanImport completes a change whose names and Hosts are set. The storage settings are those that are given, then those
// of the empty queue that is replaced, and then the export's.
func (v View) PlanImport(change *state.ImportQueue, m export.Manifest, given bsonproto.Storage) (err error) {
	change.Export, change.Definition = m.ID, m.Queue
	d := &change.Definition
	if old := v.State.Queues.Get(change.Queue); old != nil && old.Storage != nil {
		change.Replaces = &state.EmptyQueue{ID: old.ID, MonitorEpoch: old.Monitor.Epoch}
		d.Storage, d.DefaultReplicas = *old.Storage, old.DefaultReplicas
	}
	d.DefaultReplicas = d.DefaultReplicas && given.Replicas == 0
	d.Storage, err = state.CompleteStorage(given, d.Storage)
	if err != nil {
		return err
	}
	if err := v.CheckReplicas(d.Storage.Replicas); err != nil {
		return bsonproto.Failf(bsonproto.ReasonOf(err), "%v; --replicas gives the imported queue another number", err)
	}
	return v.checkCapacity(m.Cuts, d.Storage.Replicas)
}

// checkCapacity refuses logs whose replicas would not fit on the disks even if those were empty. Only a host knows how much
// it has free.
func (v View) checkCapacity(cuts []export.Cut, replicas int) error {
	var needed, capacity int64
	for _, cut := range cuts {
		needed += cut.Bytes * int64(replicas)
	}
	for id := range v.State.Hosts {
		capacity += cmp.Or(v.Connected[id].Register.Capacity, needed) // A disk of unknown size may have room.
		if capacity >= needed {
			return nil
		}
	}
	return bsonproto.Failf(bsonproto.ReasonConflict, "%d replicas of the export need about %s, and all disks together hold %s: add hosts, or give fewer --replicas",
		replicas, units.FormatSize(units.CeilMiB(needed)), units.FormatSize(capacity>>20<<20))
}
