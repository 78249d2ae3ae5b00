package gcm

import (
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/vfs"
)

func TestNamesPatternsAndUsersChangeOnlyAtLevel2(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := startAtLevel1(t)
		old, err := r.tryJoin(cluster.Register{ID: "A", Name: "10.0.0.1", Boot: "1", Level: level.First})
		must(t, err)
		old.startAll("")
		gated := []doc{
			{"CMD": bsonproto.CmdCheckLevel},
			{"CMD": bsonproto.CmdCreateSubscriber, "QName": "q", "Subscriber": doc{"Name": "audit", "Starts": []doc{{"Epoch": 1, "Offset": 7}}}},
			{"CMD": bsonproto.CmdCreateGroup, "QName": "q", "Group": doc{"Name": "g", "Patterns": []string{"eu.*"}}},
		}
		const heldBack = "these hosts hold the cluster at level 1: 10.0.0.1"
		for _, request := range gated {
			r.admin(request).fails(bsonproto.ReasonConflict, heldBack)
		}
		for _, change := range []state.Change{{SetUser: &state.SetUser{}}, {RotateUser: &state.RotateUser{}}} {
			_, err := r.commit(t.Context(), change)
			wantFailure(t, err, bsonproto.ReasonConflict, heldBack)
		}
		r.admin(doc{"CMD": bsonproto.CmdReplaceRulesIf, "QName": "q", "QueueID": "Q", "Rules": bsonproto.Rules{Name: "n", Max: 2}}).succeeds()
		if needed := level.Needed(r.current()); needed != level.First {
			t.Errorf("the State needs level %d", needed)
		}

		old.c.Close()
		r.join("A", "10.0.0.1", "2").startAll("")
		r.until(func(v planner.View) bool { return v.State.Level == level.Current })
		for _, request := range gated {
			r.admin(request).succeeds()
		}

		config := newConfig(t)
		config.Restore = "/backup"
		must(t, vfs.Replace(config.Dir.FS(), config.Restore, replyOf[bsonproto.BackupReply](r.admin(doc{"CMD": bsonproto.CmdBackup})).Backup))
		q := replyOf[bsonproto.QueueReply](start(t, config).do(bsonproto.CmdQueue, "q")).Queue
		if len(q.Subscribers) != 1 || q.Subscribers[0].Starts[0].Offset != 7 || len(q.Groups) != 1 || len(q.Groups[0].Patterns) != 1 {
			t.Errorf("after a restore, the queue is %+v", q)
		}
	})
}

func TestAConditionIsCheckedAgainIfAChangeComesBetween(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := startAtLevel1(t)
		r.join("A", "10.0.0.1", "1").startAll("")
		r.until(func(v planner.View) bool { return v.State.Level == level.Current })
		removal := state.Change{RemoveQueue: &state.RemoveQueue{Queue: "q"}}
		overtaken := func(noticed bool) func(*cluster.Queue) error {
			return func(q *cluster.Queue) error {
				if noticed && q.Rules != nil {
					return conflict("it has rules now")
				}
				r.admin(doc{"CMD": bsonproto.CmdReplaceRules, "QName": "q", "AUTOSCALING_NAME": "n", "AUTOSCALING_MAX": 2}).succeeds()
				return nil
			}
		}
		wantFailure(t, r.commitIf(t.Context(), "q", overtaken(true), removal), bsonproto.ReasonConflict, "it has rules now")
		wantFailure(t, r.commitIf(t.Context(), "q", overtaken(false), removal), bsonproto.ReasonUnavailable, "keeps changing")
		if r.current().Queues.Get("q") == nil {
			t.Error("the queue was removed")
		}
	})
}
