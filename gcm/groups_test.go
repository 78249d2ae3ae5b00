package gcm

import (
	"slices"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/datadir"
	"github.com/roq-go/roq/internal/storage/vfs"
)

// startAtLevel1 restores a cluster of the first level, whose host A has the durable queue q.
func startAtLevel1(t *testing.T) *rig {
	backup, err := state.Apply(&cluster.State{Cluster: "C"}, state.Change{Batch: []state.Change{
		{RegisterHost: &state.RegisterHost{ID: "A", Name: "10.0.0.1", Boot: "1"}},
		{CreateQueue: &state.CreateQueue{Queue: "q", QueueID: "Q", Host: "A", Storage: &bsonproto.Storage{Replicas: 1}}},
	}})
	must(t, err)
	config := newConfig(t)
	config.Restore = "/backup"
	must(t, vfs.Replace(config.Dir.FS(), config.Restore, datadir.Checked(level.First, bsonproto.Marshal(backup))))
	return start(t, config)
}

func TestGroupsGainWhatLevel2AddsOnlyAtLevel2(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := startAtLevel1(t)
		old, err := r.tryJoin(cluster.Register{ID: "A", Name: "10.0.0.1", Boot: "1", Level: level.First})
		must(t, err)
		old.startAll("")
		ask := func(cmd bsonproto.Command, group doc) call {
			return r.admin(doc{"CMD": cmd, "QName": "q", "Group": group})
		}

		ask(bsonproto.CmdCreateGroup, doc{"Name": "a"}).succeeds()
		ask(bsonproto.CmdRemoveGroup, doc{"Name": "a"}).succeeds()
		ask(bsonproto.CmdCreateGroup, doc{"Name": "a"}).succeeds()
		r.admin(doc{"CMD": bsonproto.CmdCreateGroup, "QName": "q", "Group": doc{"Name": "b", "FromMicros": 1}, "Explicit": true}).succeeds()
		for _, refused := range []call{
			ask(bsonproto.CmdCreateGroup, doc{"Name": "c", "MinBackoffMillis": 1}),
			ask(bsonproto.CmdSetGroup, doc{"Name": "a", "MaxAttempts": 1}),
			ask(bsonproto.CmdPauseGroup, doc{"Name": "a"}),
			ask(bsonproto.CmdResumeGroup, doc{"Name": "a"}),
		} {
			refused.fails(bsonproto.ReasonConflict, "these hosts hold the cluster at level 1: 10.0.0.1")
		}
		if needed := level.Needed(r.current()); needed != level.First {
			t.Errorf("the State needs level %d", needed)
		}

		old.c.Close()
		r.join("A", "10.0.0.1", "2").startAll("")
		r.until(func(v planner.View) bool { return v.State.Level == level.Current })
		ask(bsonproto.CmdCreateGroup, doc{"Name": "c", "Paused": true, "CallAttempts": 1}).succeeds()
		ask(bsonproto.CmdRemoveGroup, doc{"Name": "b"}).succeeds()
		ask(bsonproto.CmdCreateGroup, doc{"Name": "b"}).fails(bsonproto.ReasonInvalid, "roqctl group create q b")

		r.stop()
		r = start(t, r.config)
		r.until(func(v planner.View) bool {
			return v.State.Queues.Get("q") != nil && slices.Contains(v.State.Queues.Get("q").RemovedGroups, "b")
		})
		groups := r.current().Queues.Get("q").Groups
		if a, c := groups[0], groups[1]; a.MaxAttempts != 5 || a.MinBackoffMillis != 0 || c.MaxAttempts != 20 || c.CallAttempts != 5 || c.Paused {
			t.Errorf("after a replay of the log, the groups are %+v", groups)
		}
	})
}
