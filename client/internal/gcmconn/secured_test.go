package gcmconn

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/security/pki"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/address"
)

func newGate(t *testing.T) *auth.Gate {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "security")
	if err := pki.Init(dir, pki.Options{Hosts: []string{"a"}}); err != nil {
		t.Fatal(err)
	}
	gate, err := auth.OpenGate(filepath.Join(dir, "a"))
	if err != nil {
		t.Fatal(err)
	}
	gate.SetUsers(1, []auth.User{{Name: "ann", SecretHash: auth.HashSecret("right")}})
	return gate
}

// startSecuredGCM says yes to all who log in.
func startSecuredGCM(t *testing.T, gate *auth.Gate) (addr string) {
	t.Helper()
	server := server.New(server.DefaultLimits(), slog.New(slog.DiscardHandler))
	server.Secure(gate)
	service := server.Answering("lookup", func(context.Context, []byte) []byte { return bsonproto.Marshal(bsonproto.Success()) }, nil, nil)
	service.Need = auth.Login
	listener, err := server.Listen("127.0.0.1:0", service)
	if err != nil {
		t.Fatal(err)
	}
	listener.Start()
	t.Cleanup(listener.Close)
	return address.Join("127.0.0.1", listener.Port())
}

func TestUsersAndHostsLogInPastADeadGCM(t *testing.T) {
	t.Parallel()
	gate := newGate(t)
	for _, credentials := range []*auth.Credentials{gate.UserCredentials("ann", "right"), gate.HostCredentials()} {
		g := NewGCMs([]string{serveBytes(t, nil, true), startSecuredGCM(t, gate)}, wire.Dialer{Credentials: credentials})
		if err := lookUp(t.Context(), g); err != nil {
			t.Error(err)
		}
		g.Close()
	}
}

func TestARefusedLoginIsFinalAndSaysWhy(t *testing.T) {
	t.Parallel()
	gate := newGate(t)
	secured, open := startSecuredGCM(t, gate), startGCM(t, always(bsonproto.Success()))
	for _, test := range []struct {
		addr        string
		credentials *auth.Credentials
		want        string
	}{
		{secured, nil, "this cluster is secured: give credentials"},
		{secured, gate.UserCredentials("ann", "wrong"), "wrong user or secret"},
	} {
		g := NewGCMs([]string{serveBytes(t, nil, true), test.addr, open.addr}, wire.Dialer{Credentials: test.credentials})
		err := lookUp(t.Context(), g)
		if !errors.Is(err, bsonproto.ErrRefused) || errors.Is(err, ErrNoGCM) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want a refusal that says %q", err, test.want)
		}
		g.Close()
	}
	if asked := open.asked.Load(); asked != 0 {
		t.Errorf("the next GCM was asked %d times after a refusal", asked)
	}
}

func TestAGCMThatIsNotTrustedIsPassedOver(t *testing.T) {
	t.Parallel()
	gate := newGate(t)
	ann, good := gate.UserCredentials("ann", "right"), startSecuredGCM(t, gate)
	for why, bad := range map[string]string{
		"bad certificate":       startSecuredGCM(t, newGate(t)),
		"runs without security": startGCM(t, always(bsonproto.Success())).addr,
	} {
		both, alone := NewGCMs([]string{bad, good}, wire.Dialer{Credentials: ann}), NewGCMs([]string{bad}, wire.Dialer{Credentials: ann})
		if err := lookUp(t.Context(), both); err != nil {
			t.Errorf("with a good GCM behind it: %v", err)
		}
		if err := alone.Reach(t.Context()); !errors.Is(err, bsonproto.ErrRefused) || !strings.Contains(err.Error(), why) {
			t.Errorf("the first contact gets %v, want a refusal that says %q", err, why)
		}
		if err := lookUp(t.Context(), alone); !errors.Is(err, ErrNoGCM) || !strings.Contains(err.Error(), why) {
			t.Errorf("a later call gets %v, want an error that is retried and says %q", err, why)
		}
		both.Close()
		alone.Close()
	}
}
