package gcm

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/planner"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/testkit/faultfs"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	create, remove     = bsonproto.CmdCreateQueue, bsonproto.CmdRemoveQueue
	stop, resume, grow = bsonproto.CmdStopQueue, bsonproto.CmdStartQueue, bsonproto.CmdAddExchange
	monitorOnA         = "tcp://127.0.0.1:5500"
)

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func (r *rig) describeQ() bsonproto.Queue {
	return replyOf[bsonproto.QueueReply](r.lookup(doc{"CMD": bsonproto.CmdQueue, "QName": "q"})).Queue
}

func TestAQueuesLife(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		r.join("A", "127.0.0.1", "1").startAll("")
		r.join("B", "127.0.0.2", "1").startAll("")
		r.do(create, "q").succeeds()
		r.do(create, "q").fails(bsonproto.ReasonExists, "already exists")
		found := string(bsonproto.Marshal(bsonproto.LookupReply{Monitor: monitorOnA, StatMonitor: monitorOnA}))
		r.lookup(doc{"CMD": 2000.0, "QName": "q"}).is(found)
		r.text("2000,q").is(found)
		r.text("1007,q").is(monitorOnA + "," + monitorOnA)

		r.do(grow, "q").succeeds()
		same(t, r.describeQ().Exchanges[1], bsonproto.Exchange{
			ID: 2, Epoch: 2, Host: "127.0.0.2", State: bsonproto.ExchangeRunning, Front: "127.0.0.2:5508", Back: "127.0.0.2:5509",
			Health: bsonproto.HealthOK, Reason: "it takes messages",
		})
		same(t, replyOf[bsonproto.HostsReply](r.do(bsonproto.CmdListHosts, "")).Hosts, []bsonproto.Host{
			{Name: "127.0.0.1", State: bsonproto.HostUp, Version: "v1", Monitors: 1, Exchanges: 1},
			{Name: "127.0.0.2", State: bsonproto.HostUp, Version: "v1", Exchanges: 1},
		})
		r.lookup(doc{"CMD": bsonproto.CmdQueue, "QName": "newer", "MinRevision": 1000}).fails(bsonproto.ReasonUnavailable, "has seen 1000")

		rules := bsonproto.Rules{Name: "n", Queue: &bsonproto.QueueRule{Producers: 4}}
		r.do(bsonproto.CmdGetRules, "q").fails(bsonproto.ReasonConflict, "no scaling rules")
		r.admin(bsonproto.SetRulesRequest{Cmd: bsonproto.CmdSetRules, Queue: "q", Rules: rules}).succeeds()
		same(t, replyOf[bsonproto.RulesReply](r.do(bsonproto.CmdGetRules, "q")).Rules, rules)

		r.do(stop, "q").succeeds()
		r.text("2000,q").fails(bsonproto.ReasonConflict, "is stopped")
		r.text("1007,q").is("")
		same(t, r.describeQ().Exchanges[0].State, bsonproto.ExchangeStopped)
		r.do(resume, "q").succeeds()
		r.text("2000,q").is(found)
		r.do(remove, "q").succeeds()
		r.do(resume, "q").is(string(bsonproto.Marshal(bsonproto.Reply{Result: 1101, Comment: "The queue does not exist"})))

		r.admin(doc{"CMD": create, "QName": "inner", "NoPlainPorts": true}).succeeds()
		r.text("2000,inner").fails(bsonproto.ReasonConflict, "without plain ports")
		same(t, replyOf[bsonproto.StorageReply](r.admin(doc{"CMD": create, "QName": "keyed", "Keyed": doc{}})).Storage.Replicas, 1)
		r.text("2000,keyed").fails(bsonproto.ReasonConflict, "cannot route by key: connect to the gateway")
	})
}

func TestRestartKeepsQueuesAndPorts(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		config := newConfig(t)
		r := start(t, config)
		r.join("A", "127.0.0.1", "1").startAll("")
		r.do(create, "q").succeeds()
		before := r.describeQ()
		r.stop()

		r = start(t, config)
		x := &before.Exchanges[0]
		x.Health, x.Reason = bsonproto.HealthUnknown, "its host 127.0.0.1 has not reported"
		before.Health, before.Reason = x.Health, "Exchange 1: "+x.Reason
		same(t, replyOf[bsonproto.QueuesReply](r.do(bsonproto.CmdListQueues, "")).Queues, []bsonproto.Queue{before})
		r.admin(doc{"CMD": grow, "QName": "q", "Host": "127.0.0.1"}).fails(bsonproto.ReasonUnavailable, "127.0.0.1 is not connected")
		r.do(stop, "q").succeeds()
		r.do(resume, "q").fails(bsonproto.ReasonUnavailable, "127.0.0.1 is not connected")
	})
}

func TestCreateWaitsForTheFirstHost(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		created := r.admin(doc{"CMD": create, "QName": "q", "Host": "127.0.0.2"})
		time.Sleep(2 * time.Second)
		r.join("A", "127.0.0.1", "1").startAll("")
		r.join("B", "127.0.0.2", "1").startAll("")
		created.succeeds()
		same(t, r.describeQ().Host, "127.0.0.2")
	})
}

func TestRepliesWaitForTheHost(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		h := r.join("A", "127.0.0.1", "1")
		stopIdling, began := h.repeat(cluster.Heartbeat{}), time.Now()
		r.do(create, "q").fails(bsonproto.ReasonPending, "127.0.0.1")
		same(t, time.Since(began).Round(time.Second), 5*time.Second)
		r.text("2000,q").fails(bsonproto.ReasonUnavailable, "still starting")

		// Started is not enough: the host must also have heard where its parts run.
		created := r.admin(doc{"CMD": create, "QName": "p", "NoPlainPorts": true})
		for h.state.Queues.Get("p") == nil {
			must(t, h.update())
		}
		stopIdling()
		h.repeat(cluster.Heartbeat{Applied: h.state.Revision, Starts: h.starts("")})
		created.fails(bsonproto.ReasonPending, "127.0.0.1")
		r.do(stop, "q").fails(bsonproto.ReasonPending, "127.0.0.1")
		r.do(remove, "q").fails(bsonproto.ReasonPending, "127.0.0.1")
	})
}

func TestWaitEndsWithTheQueueOrTheGCM(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		h := r.join("A", "127.0.0.1", "1")
		created := r.do(create, "q")
		h.awaitWork()
		removed := r.do(remove, "q")
		created.fails(bsonproto.ReasonConflict, "another request")
		r.stop()
		removed.fails(bsonproto.ReasonPending, "the change is stored")
	})
}

func TestFailedStartsAreRolledBack(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		r.join("A", "127.0.0.1", "1").startAll("")
		r.join("B", "127.0.0.2", "1").startAll("no free ports")
		r.admin(doc{"CMD": create, "QName": "q", "Host": "127.0.0.2"}).fails(bsonproto.ReasonUnavailable, "no free ports")
		r.admin(doc{"CMD": create, "QName": "q", "Host": "127.0.0.1"}).succeeds()
		r.do(grow, "q").fails(bsonproto.ReasonUnavailable, "no free ports")
		same(t, len(r.describeQ().Exchanges), 1)
		r.do(stop, "q").succeeds()
		r.join("A", "127.0.0.1", "2").startAll("no free ports")
		r.do(resume, "q").fails(bsonproto.ReasonUnavailable, "no free ports")
		same(t, r.describeQ().Running, false)
	})
}

func TestAFailedLogIsOpenedAgain(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		r.join("A", "127.0.0.1", "1").startAll("")
		r.do(create, "q").succeeds()
		before, s := r.current(), r.status()
		s.raft.Fail(errors.New("input/output error"))
		r.until(func(planner.View) bool { return r.status().fault != nil })
		r.text("1007,q").is(monitorOnA + "," + monitorOnA)
		same(t, r.current().Queues.Sorted(), before.Queues.Sorted())
		r.until(func(planner.View) bool { return r.Ready() == nil })
		r.do(create, "p").succeeds()
	})
}

func TestASilentHostIsLostAndLaterAbandoned(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		h := r.join("A", "127.0.0.1", "1")
		began := time.Now()
		h.awaitHangUp()
		r.until(func(v planner.View) bool { return v.Silent["A"] && !v.Abandoned["A"] })
		same(t, time.Since(began).Round(500*time.Millisecond), 2500*time.Millisecond)
		r.until(func(v planner.View) bool { return v.Hosts()[0].State == bsonproto.HostLost })
		r.until(func(v planner.View) bool { return v.Abandoned["A"] })
		same(t, time.Since(began).Round(time.Second), time.Minute)
	})
}

func TestAHostThatRefusesConnectionsIsLostUnlessItRedials(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		r.join("A", "127.0.0.1", "1").c.Close()
		time.Sleep(redialGrace / 2)
		h := r.join("A", "127.0.0.1", "1")
		time.Sleep(time.Second)
		same(t, r.view().Hosts()[0].State, bsonproto.HostUp)
		h.c.Close()
		closed := time.Now()
		r.until(func(v planner.View) bool { return v.Hosts()[0].State == bsonproto.HostLost })
		same(t, time.Since(closed).Round(silenceStep), redialGrace)
	})
}

func TestSilenceEndsTheSessionOfARemovedHost(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		r.join("A", "127.0.0.1", "1").c.Close()
		r.until(func(v planner.View) bool { return v.Hosts()[0].State == bsonproto.HostUnreachable })
		r.join("A", "127.0.0.1", "1").startAll("")
		h, began := r.join("B", "127.0.0.2", "1"), time.Now()
		r.admin(doc{"CMD": bsonproto.CmdDrainHost, "Host": "127.0.0.2"}).succeeds()
		r.admin(doc{"CMD": bsonproto.CmdRemoveHost, "Host": "127.0.0.2"}).succeeds()
		h.awaitHangUp()
		same(t, time.Since(began).Round(time.Second), 10*time.Second)
	})
}

func TestAChangeOfHealthAfterAnIdleTimeIsAnEventByTheWallClock(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		config := newConfig(t)
		config.Clock = func() time.Time { return time.Now().Add(time.Hour) }
		r := start(t, config)
		port, err := config.Server.Listen(address.OfHost("127.0.0.1"), server.Service{}) // The host's port refuses nobody.
		must(t, err)
		defer port.Close()
		h := r.join("A", "127.0.0.1", "1").startAll("")
		r.do(create, "q").succeeds()
		time.Sleep(time.Minute + 100*time.Millisecond) // The host has just answered a pulse, so two checks come before it is lost.
		h.c.Close()
		closed := config.Clock.Now()
		time.Sleep(time.Minute)
		var got []string
		for _, e := range replyOf[bsonproto.EventsReply](r.do(bsonproto.CmdEvents, "")).Events {
			got = append(got, e.Text)
			if after := e.Time.Sub(closed); after < 0 || after > 5*time.Second {
				t.Errorf("%q is dated %v after the host hung up", e.Text, after)
			}
		}
		same(t, got, []string{
			"unknown: Exchange 1: its host 127.0.0.1 has not reported",
			"lost the host 127.0.0.1: silent for 2.5s; it affects the queues q",
			"unavailable: Exchange 1: its host 127.0.0.1 is down",
		})
	})
}

func TestFailuresCarryCodes(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		h := r.join("A", "127.0.0.1", "1")
		code := func(c call) bsonproto.Code { return bsonproto.CodeOf(replyOf[bsonproto.Reply](c).Err()) }
		created := r.do(create, "q")
		h.awaitWork()
		stopped := r.do(stop, "q")
		same(t, code(created), bsonproto.CodeQueueStopped)
		h.startAll("")
		stopped.succeeds()
		same(t, code(r.do(stop, "q")), bsonproto.CodeQueueStopped)
		same(t, code(r.do(grow, "q")), bsonproto.CodeQueueStopped)
		same(t, code(r.do(stop, "other")), bsonproto.CodeNoQueue)
		for _, cmd := range []bsonproto.Command{bsonproto.CmdListValues, bsonproto.CmdVerifyQueue, bsonproto.CmdSetStorage} {
			same(t, code(r.do(cmd, "q")), bsonproto.CodeTransient)
		}
		same(t, code(r.admin(bsonproto.CreateQueueRequest{Cmd: create, Queue: "d", Storage: &bsonproto.Storage{}})), "")
		same(t, code(r.do(bsonproto.CmdRemoveGroup, "d")), bsonproto.CodeNoGroup)
	})
}

func TestAnUnusedClusterGivesWayToTheOneThatCountsItsGCMAMember(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		g, err := New(newConfig(t))
		must(t, err)
		ended := make(chan error)
		go func() { ended <- g.Run(t.Context()) }()
		r := &rig{GCM: g, t: t}
		must(t, wire.Send(r.dial(g.config.LookupPort, zmtp.Dealer), cluster.Register{
			Cmd: cluster.CmdRegister, ID: "A", Name: "127.0.0.2", Boot: "1", Cluster: "older", GCMs: []string{g.ownEntry(0).Lookup},
		}))
		if err := <-ended; !errors.Is(err, ErrSecondCluster) {
			t.Fatalf("Run returned %v", err)
		}
	})
}

func TestWhoMayRegister(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		older := r.join("A", "127.0.0.1", "1")
		newer := r.join("A", "127.0.0.1", "2").startAll("")
		older.awaitHangUp()
		r.do(create, "q").succeeds()

		_, err := r.tryJoin(cluster.Register{ID: "W", Name: "127.0.0.1", Boot: "1"})
		wantFailure(t, err, bsonproto.ReasonConflict, "another host is connected")
		_, err = r.tryJoin(cluster.Register{ID: "X", Name: "127.0.0.3", Boot: "1", Cluster: "foreign"})
		wantFailure(t, err, bsonproto.ReasonInvalid, "belongs to cluster foreign")
		_, err = r.tryJoin(cluster.Register{ID: "a\x00b", Name: "127.0.0.3", Boot: "1"})
		wantFailure(t, err, bsonproto.ReasonInvalid, "needs an ID")
		for _, name := range []string{"", "a,b", "a:0", "a:x", "a:5100"} {
			_, err = r.tryJoin(cluster.Register{ID: "X", Name: name, Boot: "1"})
			wantFailure(t, err, bsonproto.ReasonInvalid, "invalid host name")
		}
		r.join("Y", "::1", "1").c.Close()
		r.join("Z", "[::1]:6100", "1").c.Close()

		newer.c.Close()
		r.until(func(v planner.View) bool { return len(v.Connected) == 0 })
		r.join("W", "127.0.0.1", "1").startAll("")
		r.until(func(v planner.View) bool { m := v.State.Queues.Get("q").Monitor; return m.Started && m.Host == "W" })
		r.text("1007,q").is(monitorOnA + "," + monitorOnA)
	})
}

func TestTombstonesAreSwept(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		r.join("A", "127.0.0.1", "1").startAll("")
		r.do(create, "q").succeeds()
		r.do(remove, "q").succeeds()
		r.until(func(v planner.View) bool { return len(v.State.Tombstones) == 0 })
	})
}

func TestStatsAreOfThePresentRun(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		h := r.join("A", "127.0.0.1", "1").startAll("")
		publishers := func(queue string) (all []int) {
			for _, q := range replyOf[bsonproto.StatsReply](r.do(bsonproto.CmdStats, queue)).Queues {
				all = append(all, q.Publishers)
			}
			return all
		}
		r.do(create, "q").succeeds()
		same(t, publishers("q"), []int{0})
		seven := cluster.SumStats("q", []bsonproto.ExchangeStats{{ID: 1, Publishers: 7}})
		must(t, wire.Send(h.c, cluster.Heartbeat{Stats: []bsonproto.QueueStats{seven, {Name: "gone"}}}))
		// Its heartbeats come behind that one. With ports it would take those of q, which would then be starting.
		r.admin(doc{"CMD": create, "QName": "p", "NoPlainPorts": true}).succeeds()
		same(t, publishers(""), []int{0, 7})
		r.do(stop, "q").succeeds()
		same(t, publishers(""), []int{0})
		r.do(resume, "q").succeeds()
		same(t, publishers("q"), []int{0})
	})
}

func (r *rig) watchTopology() (next func() string) {
	c := r.dial(r.config.TopologyPort, zmtp.Sub)
	must(r.t, c.Send([]byte{1}))
	return func() string {
		frames, err := c.Receive(cluster.MaxDocument)
		must(r.t, err)
		var header bsonproto.Header
		var queues bsonproto.TopologyQueues
		var hosts bsonproto.TopologyHosts
		for i, part := range []any{&header, &queues, &hosts} {
			must(r.t, bsonproto.Unmarshal(frames[i], part))
		}
		return fmt.Sprint(header.Cmd, queues.Queues, hosts.Hosts)
	}
}

func TestTopologyFollowsItsContent(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := start(t, newConfig(t))
		next := r.watchTopology()
		same(t, next(), "1500 [] []")
		r.join("A", "127.0.0.1", "1").startAll("")
		same(t, next(), "1500 [] [127.0.0.1]")
		r.do(create, "q").succeeds()
		same(t, r.watchTopology()(), "1500 [{q 127.0.0.1 true}] [127.0.0.1]")
		same(t, next(), "1500 [{q 127.0.0.1 true}] [127.0.0.1]")
		r.do(grow, "q").succeeds()
		r.watchTopology()() // makes the GCM look at a state whose topology is the same
		r.do(stop, "q").succeeds()
		same(t, next(), "1500 [{q 127.0.0.1 false}] [127.0.0.1]")
	})
}

func TestTopologyIsRepeated(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		next := start(t, newConfig(t)).watchTopology()
		began := time.Now()
		for i := range 3 {
			same(t, next(), "1500 [] []")
			same(t, time.Since(began).Round(time.Second), time.Duration(i)*time.Minute)
		}
	})
}

func TestTooBusy(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		limits := server.DefaultLimits()
		limits.Connections = 1
		r := start(t, configOn(t, newNetwork(), faultfs.New(), "/data", limits))
		r.text("1007,q").is("")
		r.do(create, "q").fails(bsonproto.ReasonBusy, "too busy")
	})
}

func TestPortInUseAndRunAfterTheEnd(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		network := newNetwork()
		first, err := New(configOn(t, network, faultfs.New(), "/data", server.DefaultLimits()))
		must(t, err)
		config := configOn(t, network, faultfs.New(), "/data", server.DefaultLimits())
		config.AdminPort = first.config.AdminPort
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), "admin port") {
			t.Errorf("a port in use gave %v", err)
		}
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		must(t, first.Run(ended))
		start(t, config)
	})
}

func TestAMembersDirectoryHasMovedForGoodBeforeItIsEmptied(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		disk := faultfs.New()
		r := start(t, configOn(t, newNetwork(), disk, "/data", server.DefaultLimits()))
		r.stop()
		must(t, r.moveDirectory(removedDirectory))
		if vfs.Exists(disk.Crash(nil), r.path(directory, membershipFile)) {
			t.Error("a loss of power brings the member back")
		}
	})
}

func BenchmarkCreateAndRemove(b *testing.B) {
	r := start(b, configOn(b, zmtp.TCP{}, vfs.OS(), b.TempDir(), server.DefaultLimits()))
	r.join("A", "127.0.0.1", "1").startAll("")
	admin := call{b, r.dial(r.config.AdminPort, zmtp.Req)}
	for b.Loop() {
		for _, cmd := range []bsonproto.Command{create, remove} {
			must(b, admin.c.Send(nil, bsonproto.Marshal(doc{"CMD": cmd, "QName": "q"})))
			admin.succeeds()
		}
	}
}
