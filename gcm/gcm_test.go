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
	t.Parallel()
	r := start(t, newConfig(t))
	r.join("A", "127.0.0.1", "1").obey("")
	r.join("B", "127.0.0.2", "1").obey("")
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
}

func TestRestartKeepsQueuesAndPorts(t *testing.T) {
	t.Parallel()
	config := newConfig(t)
	r := start(t, config)
	r.join("A", "127.0.0.1", "1").obey("")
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
}

func TestCreateWaitsForTheFirstHost(t *testing.T) {
	t.Parallel()
	r := start(t, newConfig(t), func(t *timing) { t.hostGrace = patience })
	created := r.admin(doc{"CMD": create, "QName": "q", "Host": "127.0.0.2"})
	r.join("A", "127.0.0.1", "1").obey("")
	r.join("B", "127.0.0.2", "1").obey("")
	created.succeeds()
	same(t, r.describeQ().Host, "127.0.0.2")
}

func TestRepliesWaitForTheHost(t *testing.T) {
	t.Parallel()
	r := start(t, newConfig(t), func(t *timing) { t.effect = 100 * time.Millisecond })
	h := r.join("A", "127.0.0.1", "1")
	r.do(create, "q").fails(bsonproto.ReasonPending, "127.0.0.1")
	r.text("2000,q").fails(bsonproto.ReasonUnavailable, "still starting")

	// Started is not enough: the host must also have heard where its parts run.
	created := r.do(create, "p")
	for h.state.Queues["p"] == nil {
		must(t, h.update())
	}
	must(t, wire.Send(h.c, cluster.Heartbeat{Applied: h.state.Revision, Starts: h.starts("")}))
	created.fails(bsonproto.ReasonPending, "127.0.0.1")
	r.do(stop, "q").fails(bsonproto.ReasonPending, "127.0.0.1")
	r.do(remove, "q").fails(bsonproto.ReasonPending, "127.0.0.1")
}

func TestWaitEndsWithTheQueueOrTheGCM(t *testing.T) {
	t.Parallel()
	r := start(t, newConfig(t))
	h := r.join("A", "127.0.0.1", "1")
	created := r.do(create, "q")
	h.awaitWork()
	removed := r.do(remove, "q")
	created.fails(bsonproto.ReasonConflict, "another request")
	r.stop()
	removed.fails(bsonproto.ReasonPending, "the change is stored")
}

func TestFailedStartsAreRolledBack(t *testing.T) {
	t.Parallel()
	r := start(t, newConfig(t))
	r.join("A", "127.0.0.1", "1").obey("")
	r.join("B", "127.0.0.2", "1").obey("no free ports")
	r.admin(doc{"CMD": create, "QName": "q", "Host": "127.0.0.2"}).fails(bsonproto.ReasonUnavailable, "no free ports")
	r.admin(doc{"CMD": create, "QName": "q", "Host": "127.0.0.1"}).succeeds()
	r.do(grow, "q").fails(bsonproto.ReasonUnavailable, "no free ports")
	same(t, len(r.describeQ().Exchanges), 1)
	r.do(stop, "q").succeeds()
	r.join("A", "127.0.0.1", "2").obey("no free ports")
	r.do(resume, "q").fails(bsonproto.ReasonUnavailable, "no free ports")
	same(t, r.describeQ().Running, false)
}

func TestAFailedLogIsOpenedAgain(t *testing.T) {
	t.Parallel()
	r := start(t, newConfig(t))
	r.join("A", "127.0.0.1", "1").obey("")
	r.do(create, "q").succeeds()
	before, s := r.current(), r.standing()
	s.group.Fail(errors.New("input/output error"))
	r.until(func(planner.View) bool { return r.standing().fault != nil })
	r.text("1007,q").is(monitorOnA + "," + monitorOnA)
	same(t, r.current().Queues, before.Queues)
	r.until(func(planner.View) bool { return r.Ready() == nil })
	r.do(create, "p").succeeds()
}

func TestASilentHostIsLostAndLaterAbandoned(t *testing.T) {
	t.Parallel()
	config := newConfig(t)
	config.RebuildAfter = 5 * listenStep
	r := start(t, config, func(t *timing) { t.lost = listenStep })
	r.join("A", "127.0.0.1", "1")
	r.until(func(v planner.View) bool { return v.Silent["A"] && !v.Abandoned["A"] })
	r.until(func(v planner.View) bool { return v.Abandoned["A"] })
}

func TestWhoMayRegister(t *testing.T) {
	t.Parallel()
	r := start(t, newConfig(t))
	older := r.join("A", "127.0.0.1", "1")
	newer := r.join("A", "127.0.0.1", "2").obey("")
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
	r.join("W", "127.0.0.1", "1").obey("")
	r.until(func(v planner.View) bool { m := v.State.Queues["q"].Monitor; return m.Started && m.Host == "W" })
	r.text("1007,q").is(monitorOnA + "," + monitorOnA)
}

func TestSilenceEndsASession(t *testing.T) {
	t.Parallel()
	r := start(t, newConfig(t), func(t *timing) { t.silence = 20 * time.Millisecond })
	r.join("A", "127.0.0.1", "1").awaitHangUp()
	r.until(func(v planner.View) bool { return v.Hosts()[0].State == bsonproto.HostUnreachable })
}

func TestTombstonesAreSwept(t *testing.T) {
	t.Parallel()
	r := start(t, newConfig(t), func(t *timing) { t.sweep = 5 * time.Millisecond })
	r.join("A", "127.0.0.1", "1").obey("")
	r.do(create, "q").succeeds()
	r.do(remove, "q").succeeds()
	r.until(func(v planner.View) bool { return len(v.State.Tombstones) == 0 })
}

func TestStatsAreOfThePresentRun(t *testing.T) {
	t.Parallel()
	r := start(t, newConfig(t))
	h := r.join("A", "127.0.0.1", "1").obey("")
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
	t.Parallel()
	r := start(t, newConfig(t))
	next := r.watchTopology()
	same(t, next(), "1500 [] []")
	r.join("A", "127.0.0.1", "1").obey("")
	same(t, next(), "1500 [] [127.0.0.1]")
	r.do(create, "q").succeeds()
	same(t, r.watchTopology()(), "1500 [{q 127.0.0.1 true}] [127.0.0.1]")
	same(t, next(), "1500 [{q 127.0.0.1 true}] [127.0.0.1]")
	r.do(grow, "q").succeeds()
	r.watchTopology()() // makes the GCM look at a state whose topology is the same
	r.do(stop, "q").succeeds()
	same(t, next(), "1500 [{q 127.0.0.1 false}] [127.0.0.1]")
}

func TestTopologyIsRepeated(t *testing.T) {
	t.Parallel()
	next := start(t, newConfig(t), func(t *timing) { t.topology = time.Millisecond }).watchTopology()
	for range 3 {
		same(t, next(), "1500 [] []")
	}
}

func TestTooBusy(t *testing.T) {
	t.Parallel()
	config, limits := newConfig(t), server.DefaultLimits()
	limits.Connections = 1
	config.Server = server.New(limits, config.Log)
	r := start(t, config)
	r.text("1007,q").is("")
	r.do(create, "q").fails(bsonproto.ReasonBusy, "too busy")
}

func TestPortInUseAndRunAfterTheEnd(t *testing.T) {
	t.Parallel()
	first, err := New(newConfig(t))
	must(t, err)
	config := newConfig(t)
	config.AdminPort = first.config.AdminPort
	if _, err := New(config); err == nil || !strings.Contains(err.Error(), "admin port") {
		t.Errorf("a port in use gave %v", err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	must(t, first.Run(ended))
	start(t, config)
}

func BenchmarkCreateAndRemove(b *testing.B) {
	r := start(b, newConfig(b))
	r.join("A", "127.0.0.1", "1").obey("")
	admin := call{b, r.dial(r.config.AdminPort, zmtp.Req)}
	for b.Loop() {
		for _, cmd := range []bsonproto.Command{create, remove} {
			must(b, admin.c.Send(nil, bsonproto.Marshal(doc{"CMD": cmd, "QName": "q"})))
			admin.succeeds()
		}
	}
}
