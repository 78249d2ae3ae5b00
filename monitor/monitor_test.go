package monitor

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/testkit/memnet"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const (
	host                    = "10.0.0.1"
	sessionPort, plainPorts = 5100, 5500
	maxMessage              = 1 << 20
)

// rig is a Monitor on a network in memory, for a queue with the Exchanges 1 and 2, which have not reported.
type rig struct {
	*Monitor
	t    *testing.T
	stop func()
	kpis chan bsonproto.SubscriberKPI
}

// simulate runs test in simulated time.
func simulate(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		log := slog.New(slog.DiscardHandler)
		s := server.New(server.DefaultLimits(), log)
		s.UseNetwork(memnet.New().Process(netip.MustParseAddr(host)))
		r := &rig{t: t, kpis: make(chan bsonproto.SubscriberKPI, 8)}
		var err error
		r.Monitor, err = New(Config{
			Queue: parseQueue(t, 1, "1", "2", "backs"), Listen: host, Ports: plainPorts, StatPeriod: time.Minute, SubscriberReport: r.takeKPI,
			Open: func(bsonproto.Exchange) {}, RequestScaling: func(*cluster.ScaleRequest) {}, Record: func(bsonproto.Event) {},
			Hosts: func() (int, bool) { return 1, true }, Server: s, Log: log,
		})
		must(t, err)
		sessions, err := s.Listen(address.Join(host, sessionPort), server.Service{Name: "host", Peers: zmtp.Requesters, Need: auth.Login, Serve: r.serve})
		must(t, err)
		sessions.Start()
		t.Cleanup(sessions.Close)
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() { ended <- r.Run(ctx) }()
		r.stop = sync.OnceFunc(func() { cancel(); must(t, <-ended) })
		t.Cleanup(r.stop)
		test(t, r)
	})
}

// serve hands a connection to the Monitor, as the host manager does.
func (r *rig) serve(_ context.Context, c *zmtp.Conn) error {
	var hello wire.Hello
	if err := wire.Receive(c, maxMessage, &hello); err != nil {
		return err
	}
	return r.Serve(c, hello)
}

func (r *rig) takeKPI(kpi bsonproto.SubscriberKPI) error {
	if kpi.Subscriber == "" {
		return errors.New("a report needs an ID")
	}
	r.kpis <- kpi
	return nil
}

func (r *rig) dial(port int, as zmtp.SocketType) *zmtp.Conn {
	c, err := r.config.Server.Dialer().Dial(r.t.Context(), address.Join(host, port), as)
	must(r.t, err)
	r.t.Cleanup(c.Close)
	c.SetReadDeadline(time.Now().Add(time.Hour))
	return c
}

func (r *rig) tryJoin(service wire.Service, id string) (*zmtp.Conn, wire.Welcome, error) {
	return wire.Greet(r.t.Context(), r.dial(sessionPort, zmtp.Dealer), wire.Hello{Service: service, Client: id})
}

// join opens a session, and reads its first notice.
func (r *rig) join(service wire.Service, id string) *zmtp.Conn {
	c, welcome, err := r.tryJoin(service, id)
	must(r.t, err)
	c.SetReadDeadline(time.Now().Add(time.Hour))
	same(r.t, welcome.StatPeriod, time.Minute)
	same(r.t, r.notice(c).Queue.Name, "q")
	return c
}

func (r *rig) notice(c *zmtp.Conn) (notice wire.Notice) {
	r.t.Helper()
	must(r.t, wire.Receive(c, maxMessage, &notice))
	return notice
}

func (r *rig) awaitHangUp(c *zmtp.Conn) {
	r.t.Helper()
	if _, err := c.Receive(maxMessage); !zmtp.IsHangUp(err) {
		r.t.Fatalf("got %v, want the connection closed", err)
	}
}

// lastFrame returns that of the next message.
func (r *rig) lastFrame(c *zmtp.Conn) string {
	r.t.Helper()
	frames, err := c.Receive(maxMessage)
	must(r.t, err)
	return string(frames[len(frames)-1])
}

func (r *rig) ask(request string) string {
	c := r.dial(plainPorts+cluster.AssignPort, zmtp.Req)
	must(r.t, c.Send(nil, []byte(request)))
	return r.lastFrame(c)
}

func (r *rig) subscribe(port int) *zmtp.Conn {
	c := r.dial(plainPorts+port, zmtp.Sub)
	must(r.t, c.SubscribeToAll())
	synctest.Wait()
	return c
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func TestAPublishersSession(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		c := r.join(wire.MonitorPublisher, "a")
		r.Report(parseReport(t, "1"))
		r.Report(parseReport(t, "2"))
		same(t, r.notice(c), wire.Notice{Assigned: 1})
		must(t, wire.Send(c, wire.Status{Using: 2}))
		same(t, r.notice(c), wire.Notice{Assigned: 2})
		r.Update(parseQueue(t, 2, "1", "2"))
		same(t, r.notice(c).Queue.Revision, 2)

		same(t, r.ask("2,p"), "f1")
		c.Close()
		synctest.Wait()
		same(t, r.ask("2,q"), "f2") // Exchange 2 is empty again.
	})
}

func TestAnIdleSessionGetsANoticeEachSecond(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		c := r.join(wire.MonitorSubscriber, "s")
		r.notice(c)
		began := time.Now()
		for range 60 {
			same(t, r.notice(c), wire.Notice{})
		}
		same(t, time.Since(began), time.Minute)
	})
}

func TestOnlyASubscribersKPIsArePassedOn(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		publisher, subscriber := r.join(wire.MonitorPublisher, "a"), r.join(wire.MonitorSubscriber, "s")
		must(t, wire.Send(publisher, wire.Status{KPI: &bsonproto.SubscriberKPI{Subscriber: "a"}}))
		must(t, wire.Send(subscriber, wire.Status{KPI: &bsonproto.SubscriberKPI{Subscriber: "s"}}))
		synctest.Wait()
		same(t, len(r.kpis), 1)
		same(t, (<-r.kpis).Subscriber, "s")
		must(t, wire.Send(subscriber, wire.Status{KPI: new(bsonproto.SubscriberKPI)}))
		r.awaitHangUp(subscriber)
	})
}

func TestSessionsNeedAnIDAndEndWithTheMonitor(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		for _, id := range []string{"", strings.Repeat("x", maxPublisherID+1)} {
			_, _, err := r.tryJoin(wire.MonitorPublisher, id)
			same(t, bsonproto.ReasonOf(err), bsonproto.ReasonInvalid)
		}
		c, plain := r.join(wire.MonitorPublisher, "a"), r.subscribe(cluster.PublisherNoticePort)
		r.stop()
		r.awaitHangUp(c)
		r.awaitHangUp(plain)
		_, _, err := r.tryJoin(wire.MonitorPublisher, "b")
		same(t, bsonproto.ReasonOf(err), bsonproto.ReasonUnavailable)
	})
}

func TestAPlainPublishersRequestWaitsThroughAWarmUp(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		began := time.Now()
		same(t, r.ask("2,p"), "")
		same(t, time.Since(began), assignWait)

		began = time.Now()
		time.AfterFunc(cluster.WarmUp, func() { r.Report(cluster.Report{Epoch: 2, Open: true}) })
		same(t, r.ask("3,p"), "f2")
		same(t, time.Since(began), cluster.WarmUp)
	})
}

func TestABadPlainRequestGetsAnEmptyReply(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.Report(parseReport(t, "1"))
		same(t, r.ask("1,Hello"), "b1,b2")
		same(t, r.ask("2,"+strings.Repeat("x", maxPublisherID)), "f1")
		for _, request := range []string{"", "2", "2,", "4,p", "2," + strings.Repeat("x", maxPublisherID+1)} {
			same(t, r.ask(request), "")
		}
	})
}

func TestPlainClientsGetTheirNotices(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		publisher, subscriber := r.subscribe(cluster.PublisherNoticePort), r.subscribe(cluster.SubscriberNoticePort)
		r.Update(parseQueue(t, 2, "3", "backs", "gone=f1"))
		for range 2 { // The next tick repeats them.
			same(t, r.lastFrame(publisher), "2,f1")
			same(t, r.lastFrame(subscriber), "1,b3")
		}
	})
}

func TestAMonitorsPortsAreFreeOnceItStopsAccepting(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		if _, err := New(r.config); err == nil {
			t.Fatal("a second Monitor bound the same ports")
		}
		r.StopAccepting()
		second, err := New(r.config)
		must(t, err)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		must(t, second.Run(ended))
	})
}
