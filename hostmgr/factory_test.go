package hostmgr_test

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/protocol/factory"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/testkit/memnet"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// factorySocket is a REQ socket of the original Java RoQ's LogicalQFactory.
type factorySocket struct {
	t    *testing.T
	conn *zmtp.Conn
}

func dialAsFactory(t *testing.T, c *testkit.Cluster, addr string) factorySocket {
	t.Helper()
	conn, err := wire.Dialer{Socket: c.Dial}.Dial(context.Background(), address.OfHost(addr), zmtp.Req)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return factorySocket{t, conn}
}

func (s factorySocket) ask(request string) string {
	s.t.Helper()
	s.conn.SetReadDeadline(time.Now().Add(time.Minute))
	must(s.t, s.conn.Send(nil, []byte(request)))
	frames, err := s.conn.Receive(wire.MaxDocument)
	must(s.t, err)
	return string(bytes.Join(frames[1:], []byte("|")))
}

func (s factorySocket) want(request, want string) {
	s.t.Helper()
	if got := s.ask(request); got != want {
		s.t.Fatalf("%q got %q, want %q", request, got, want)
	}
}

func listingOf(hosts ...string) string {
	return string(bytes.Join(factory.Listing{Hosts: hosts}.Frames(), []byte("|")))
}

func TestTheFactoryIsAnsweredWhileGCMsFail(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Hosts: 4, GCMs: 3}, func(t *testing.T, c *testkit.Cluster) {
		host, gcm := dialAsFactory(t, c, c.Node(3).Name()), dialAsFactory(t, c, c.Node(2).LookupAddr())
		c.Node(0).Kill()
		time.Sleep(time.Minute) // The class keeps idle connections, and the GCM notices the loss meanwhile.
		gcm.want("2,me", listingOf(c.Node(1).Name(), c.Node(2).Name(), c.Node(3).Name()))
		created, addresses, _ := strings.Cut(host.ask("1002,q"), ",")
		if created != "1003" {
			t.Fatalf("creating a queue with a GCM down got %s", created)
		}
		gcm.want("1002,q,"+addresses+",host", "1003")

		c.Node(1).Kill()
		host.want("1002,other", "1004, ")
		host.want("1008,q", "1101, ")
		gcm.want("1008,q", "1101")
		c.Node(2).Kill()
		time.Sleep(time.Minute)
		host.want("1009,q,"+addresses, "1101")
		host.want("1011", "1101")

		c.Node(1).Launch()
		c.Node(2).Launch()
		time.Sleep(time.Minute)
		host.want("1009,q,"+addresses, "0")
		host.want("1008,q", "0, ")
		dialAsFactory(t, c, c.Node(1).LookupAddr()).want("1002,q,"+addresses+",host", "1004")
	})
}

func TestTheFactorysRemovalSparesALaterQueueOfThatName(t *testing.T) {
	t.Parallel()
	testkit.Simulate(t, testkit.Options{Hosts: 2}, func(t *testing.T, c *testkit.Cluster) {
		queue := client.QueueConfig{Name: "q", Host: c.Node(0).Name()}
		must(t, c.Client().CreateQueue(t.Context(), queue))
		host, gcm := dialAsFactory(t, c, c.Node(1).Name()), dialAsFactory(t, c, c.GCM())
		time.Sleep(time.Second)
		c.Network().SetLink(c.Node(1).Machine().Addr, c.Node(0).Machine().Addr, memnet.Link{Delay: 100 * time.Millisecond})
		must(t, host.conn.Send(nil, []byte("1008,q")))
		time.Sleep(time.Millisecond)
		gcm.want("1008,q", "0")
		must(t, c.Client().CreateQueue(t.Context(), queue))
		_, err := host.conn.Receive(wire.MaxDocument)
		must(t, err)
		_, err = c.Client().Queue(t.Context(), "q")
		must(t, err)
	})
}

func TestTheFactoryCanReadThatAPortIsBusyOrRunsNoQueues(t *testing.T) {
	t.Parallel()
	const limit = 8
	options := testkit.Options{SeparateGCM: true, Configure: func(_ int, o *settings.Options) { o.MaxConnections = limit }}
	testkit.Simulate(t, options, func(t *testing.T, c *testkit.Cluster) {
		dialAsFactory(t, c, c.GCMNode().Name()).want("1002,q", "1004, ")
		for range limit {
			dialAsFactory(t, c, c.GCM())
			dialAsFactory(t, c, c.Node(0).Name())
		}
		gcm, host := dialAsFactory(t, c, c.GCM()), dialAsFactory(t, c, c.Node(0).Name())
		gcm.want("2,me", listingOf())
		gcm.want("1008,q", "1101")
		var reply bsonproto.Reply
		must(t, bsonproto.Unmarshal([]byte(gcm.ask("2000,q")), &reply))
		if reply.Reason != bsonproto.ReasonBusy {
			t.Errorf("a lookup got %+v, want busy", reply)
		}
		host.want("1002,q", "1004, ")
		host.want("1011", "1101")
	})
}
