package hostport

import (
	"context"
	"log/slog"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/testkit/memnet"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// host is a port on a simulated network, which counts the Raft messages that it gets.
type host struct {
	*Port
	level, received atomic.Int64
}

// newHost is advertised under the name advertise, and must be started.
func newHost(t *testing.T, network *memnet.Network, ip, advertise, cluster string) *host {
	t.Helper()
	log, h := slog.New(slog.DiscardHandler), new(host)
	s := server.New(server.DefaultLimits(), log)
	s.UseNetwork(network.Process(netip.MustParseAddr(ip)))
	var err error
	h.Port, err = Listen(Config{
		Listen: ip, Advertise: advertise, Port: address.HostPort, HostID: "id of " + ip, Server: s, Log: log,
		Cluster: func() string { return cluster }, Level: func() int { return int(h.level.Load()) },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(h.Close)
	h.Handle(Raft, func([]byte) error {
		h.received.Add(1)
		return nil
	})
	return h
}

func TestTheMeshJoinsOnlyHostsOfOneClusterAndLevel(t *testing.T) {
	for name, test := range map[string]struct {
		sendersCluster               string
		sendersLevel, receiversLevel int
		want                         int64
	}{
		"the same cluster":           {"ours", level.Current, level.Current, 1},
		"no cluster yet":             {"", level.First, level.Current, 1},
		"another cluster":            {"theirs", level.Current, level.Current, 0},
		"a sender that is too old":   {"ours", level.Current, level.Current + 1, 0},
		"a receiver that is too old": {"ours", level.Current + 1, level.Current, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := memnet.New()
				from, to := newHost(t, network, "10.0.0.1", "10.0.0.1", test.sendersCluster), newHost(t, network, "10.0.0.2", "10.0.0.2", "ours")
				from.level.Store(int64(test.sendersLevel))
				to.level.Store(int64(test.receiversLevel))
				to.Start()
				from.Send(to.Name(), Report, nil) // These two have no handler, and must not end the connection.
				from.Send(to.Name(), EndWarmUp, nil)
				from.Send(to.Name(), Raft, nil)
				time.Sleep(time.Minute)
				if got := to.received.Load(); got != test.want {
					t.Errorf("%d messages arrived, want %d", got, test.want)
				}
			})
		})
	}
}

func TestEachHelloGoesToItsOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := memnet.New()
		full, gcmOnly := newHost(t, network, "10.0.0.1", "192.0.2.1", "ours"), newHost(t, network, "10.0.0.2", "10.0.0.2", "ours")
		full.HandleClients(func(_ context.Context, c *zmtp.Conn, hello wire.Hello) error {
			defer c.Linger()
			return wire.Accept(c, wire.Welcome{Host: "the owner of " + string(hello.Service)})
		})
		full.Start()
		gcmOnly.Start()
		for _, test := range []struct {
			host   string
			hello  wire.Hello
			reason bsonproto.Reason
			want   string
		}{
			{full.Name(), wire.Hello{Service: wire.Publish}, "", "the owner of " + string(wire.Publish)},
			{gcmOnly.Name(), wire.Hello{Service: wire.Mesh}, "", "id of 10.0.0.2"},
			{gcmOnly.Name(), wire.Hello{Service: wire.Publish}, bsonproto.ReasonUnavailable, "runs no queues"},
			{full.Name(), wire.Hello{Service: wire.Subscribe, From: "elsewhere"}, bsonproto.ReasonInvalid, "cannot serve this client"},
			{full.Name(), wire.Hello{From: "elsewhere"}, bsonproto.ReasonInvalid, "this port is for RoQ's Go client"},
		} {
			welcome, err := full.Ask(t.Context(), test.host, test.hello)
			if bsonproto.ReasonOf(err) != test.reason || !strings.Contains(welcome.Host+welcome.Comment, test.want) {
				t.Errorf("%+v got %+v, %v; want %q", test.hello, welcome, err, test.want)
			}
		}
	})
}

func TestOnlyListingDeadJobsIsOpenToSubscribersAndUnknownServicesAreClosed(t *testing.T) {
	for _, test := range []struct {
		hello wire.Hello
		want  auth.Need
	}{
		{wire.Hello{Service: wire.Dead, Action: wire.List}, auth.Subscribe},
		{wire.Hello{Service: wire.Dead}, auth.Admin},
		{wire.Hello{Service: wire.Mesh}, auth.Host},
		{wire.Hello{Service: "of a later version"}, auth.Host},
	} {
		if got := need(test.hello); got != test.want {
			t.Errorf("%+v needs %q, want %q", test.hello, got, test.want)
		}
	}
}
