package auth_test

import (
	"context"
	"io"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/curve"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

const testTimeout = 30 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// world is a secured cluster with the queues orders and billing.
type world struct {
	*testkit.Cluster
	orders bsonproto.Queue
}

func newWorld(t *testing.T, c *testkit.Cluster) *world {
	w := &world{Cluster: c}
	for _, name := range []string{orders, "billing"} {
		must(t, w.Client().CreateQueue(t.Context(), client.QueueConfig{Name: name, Storage: &bsonproto.Storage{}}))
	}
	must(t, w.Client().CreateGroup(t.Context(), client.GroupConfig{Queue: orders, Name: "packers"}))
	var err error
	w.orders, err = w.Client().Queue(t.Context(), orders)
	must(t, err)
	return w
}

func (w *world) addr(port string) string {
	return map[string]string{"lookup": w.GCM(), "admin": w.AdminAddr(), "host": address.OfHost(w.Node(0).Name())}[port]
}

func (w *world) monitorPort(port int) string  { return shifted(w.orders.Monitor, port) }
func (w *world) exchangePort(port int) string { return shifted(w.orders.Exchanges[0].Front, port) }

func shifted(addr string, by int) string {
	first := netip.MustParseAddrPort(addr)
	return netip.AddrPortFrom(first.Addr(), first.Port()+uint16(by)).String()
}

// person is someone who dials the cluster.
type person struct {
	testkit.User
	dialer wire.Dialer
	// grants gives the pattern of each right that a user has.
	grants map[string]string
	isHost bool
	// open, if set, keeps a connection to each address for all commands, since handshakes are costly.
	open map[string]*zmtp.Conn
}

func dialerOf(t *testing.T, c *testkit.Cluster, path string) wire.Dialer {
	credentials, err := auth.LoadCredentials(path)
	must(t, err)
	return wire.Dialer{Socket: c.Dial, Credentials: credentials}
}

func rightsOf(grants map[string]string) bsonproto.Rights {
	patterns := func(right string) []string { return strings.Fields(grants[right]) }
	return bsonproto.Rights{Publish: patterns("publish"), Subscribe: patterns("subscribe"), Observe: patterns("observe"), Admin: patterns("admin")}
}

func (w *world) user(t *testing.T, name string, grants map[string]string) person {
	u := w.AddUser(name, rightsOf(grants))
	return person{User: u, dialer: dialerOf(t, w.Cluster, u.Path), grants: grants}
}

// people returns nobody, a stranger, a host, and for each right those who have only it (on orders, on
// another queue, on all) and one who has all but it.
func (w *world) people(t *testing.T) map[string]person {
	bundle := filepath.Join(w.SecurityDir(), "127.0.0.1")
	gate, err := auth.OpenGate(bundle)
	must(t, err)
	stranger := person{User: w.Admin(), dialer: wire.Dialer{Socket: w.Dial, Credentials: gate.UserCredentials("admin", auth.NewSecret())}}
	stranger.CurveSecretKey = auth.NewSecretKey().Z85()
	all := map[string]person{"nobody": {dialer: wire.Dialer{Socket: w.Dial}}, "stranger": stranger, "host": {dialer: dialerOf(t, w.Cluster, bundle), isHost: true}}
	for _, right := range []string{"publish", "subscribe", "observe", "admin"} {
		others := map[string]string{"publish": "*", "subscribe": "*", "observe": "*", "admin": "billing"}
		delete(others, right)
		for name, grants := range map[string]map[string]string{
			right + "-orders": {right: "orders*"}, right + "-billing": {right: "billing"}, right + "-all": {right: "*"}, "all-but-" + right: others,
		} {
			all[name] = w.user(t, name, grants)
		}
	}
	claimant := all["admin-all"]
	claimant.dialer.Member = true
	all["admin-claiming-to-be-a-host"] = claimant
	return all
}

func (p person) meets(r rule) bool {
	if p.isHost || p.grants == nil || r == hostsOnly {
		return p.isHost
	}
	rights := strings.Fields(string(r))
	return r == anyUser || slices.ContainsFunc(append(rights, "admin"), func(right string) bool {
		return p.grants[right] == "*" || p.grants[right] == "orders*" && !slices.Contains(rights, "*")
	})
}

// ask returns the first frame of the reply to one request.
func (p person) ask(ctx context.Context, addr string, as zmtp.SocketType, request ...[]byte) ([]byte, error) {
	c, err := p.dialer.Dial(ctx, addr, as)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return roundTrip(c, request...)
}

func roundTrip(c *zmtp.Conn, request ...[]byte) ([]byte, error) {
	c.SetReadDeadline(time.Now().Add(testTimeout))
	if err := c.Send(append([][]byte{nil}, request...)...); err != nil {
		return nil, err
	}
	frames, err := c.Receive(wire.MaxDocument)
	if err != nil {
		return nil, err
	}
	return slices.Clone(frames[1]), nil
}

// command returns the failure in the reply, if it has one.
func (p person) command(ctx context.Context, addr string, request []byte) (err error) {
	c := p.open[addr]
	if c == nil {
		c, err = p.dialer.Dial(ctx, addr, zmtp.Dealer)
		if err != nil {
			return err
		}
	}
	if p.open == nil {
		defer c.Close()
	} else {
		p.open[addr] = c
	}
	body, err := roundTrip(c, request)
	if err != nil {
		return err
	}
	var reply bsonproto.Reply
	if err := bsonproto.Unmarshal(body, &reply); err != nil {
		return err
	}
	return reply.Err()
}

// knockWithCurve runs the handshake of a stock socket.
func (p person) knockWithCurve(t *testing.T, addr string, as zmtp.SocketType) error {
	server, err := auth.ParseKey(p.CurveServerKey)
	must(t, err)
	secret, err := auth.ParseKey(p.CurveSecretKey)
	must(t, err)
	socket, err := p.dialer.OpenSocket(t.Context(), addr)
	must(t, err)
	defer socket.Close()
	must(t, socket.SetDeadline(time.Now().Add(testTimeout)))
	greeting := make([]byte, 64)
	copy(greeting, "\xff\x00\x00\x00\x00\x00\x00\x00\x00\x7f\x03\x01CURVE")
	_, err = socket.Write(greeting)
	must(t, err)
	_, err = io.ReadFull(socket, greeting)
	must(t, err)
	_, err = curve.Dial(socket, server, secret, append([]byte("\x0bSocket-Type\x00\x00\x00"), append([]byte{byte(len(as))}, as...)...))
	if err != nil && strings.HasPrefix(err.Error(), "the peer refused") { // an ERROR, and not a hang-up
		return auth.Refused("%v", err)
	}
	return err
}
