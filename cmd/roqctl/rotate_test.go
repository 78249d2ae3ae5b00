package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/security/pki"
	"github.com/roq-go/roq/internal/testkit"
)

// lossyConn loses what it reads once isCut holds.
type lossyConn struct {
	net.Conn
	isCut func() bool
}

func (c lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.isCut() {
		return 0, io.ErrUnexpectedEOF
	}
	return n, err
}

func TestARotationWhoseAnswerIsLostKeepsBothFiles(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), testkit.Start(t, testkit.Options{Secure: true})
	admin, path := cluster.Client(), filepath.Join(t.TempDir(), "shop.creds")
	a := &app{credentials: filepath.Join(cluster.SecurityDir(), pki.AdminFile)}
	user, err := userFlags{rights: client.Rights{Observe: []string{"*"}}}.newUser("shop")
	if err := errors.Join(err, a.addUser(ctx, admin, user, path)); err != nil {
		t.Fatal(err)
	}
	config := cluster.ClientConfig()
	config.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := cluster.Dial(ctx, addr)
		return lossyConn{conn, func() bool {
			now, err := findUser(t.Context(), admin, "shop")
			return err == nil && now.CurveKey != user.CurveKey
		}}, err
	}
	lossy, err := config.Connect(ctx)
	if err != nil {
		t.Fatal(err)
	}
	defer lossy.Close()

	if err := a.rotateUser(ctx, lossy, "shop", path, rotateFlags{}); !errors.Is(err, client.ErrOutcomeUnknown) || !strings.Contains(err.Error(), path+".new") {
		t.Fatalf("got %v", err)
	}
	if old, err := os.ReadFile(path); !strings.Contains(string(old), user.Secret) {
		t.Errorf("the old file has changed: %v", err)
	}
	credentials, err := client.LoadCredentials(path + ".new")
	if err != nil {
		t.Fatal(err)
	}
	c, err := client.ConnectAs(ctx, cluster.GCM(), credentials)
	if err != nil {
		t.Fatalf("the new file does not log in: %v", err)
	}
	c.Close()
}

func TestARotationChangesOnlyWhatTheUserHasAndRoqctlMade(t *testing.T) {
	t.Parallel()
	both, own := client.User{HasSecret: true, CurveKey: "old"}, auth.CredentialsFile{Secret: "old", CurvePublicKey: "old"}
	made := auth.CredentialsFile{Secret: "old", CurvePublicKey: "old", CurveSecretKey: "old"}
	for name, c := range map[string]struct {
		flags       rotateFlags
		user        client.User
		old         auth.CredentialsFile
		secret, key bool
	}{
		"both":           {rotateFlags{grace: time.Hour}, both, made, true, true},
		"only a secret":  {rotateFlags{}, client.User{HasSecret: true}, auth.CredentialsFile{}, true, false},
		"only a key":     {rotateFlags{}, client.User{CurveKey: "old"}, auth.CredentialsFile{}, false, true},
		"kept secret":    {rotateFlags{keepSecret: true}, both, made, false, true},
		"next own key":   {rotateFlags{curveKey: "next"}, both, own, true, true},
		"forgot own key": {rotateFlags{}, both, own, false, false},
		"all is kept":    {rotateFlags{keepSecret: true}, client.User{HasSecret: true}, made, false, false},
	} {
		rotation, file, err := c.flags.rotate(c.user, c.old)
		switch {
		case (err != nil) != (!c.secret && !c.key):
			t.Errorf("%s: got the error %v", name, err)
		case err != nil:
		case (rotation.Secret != "") != c.secret, (rotation.CurveKey != "") != c.key, rotation.Grace != c.flags.grace,
			file.Secret != cmp.Or(rotation.Secret, c.old.Secret), file.CurvePublicKey != cmp.Or(rotation.CurveKey, c.old.CurvePublicKey):
			t.Errorf("%s: got %+v and %+v", name, rotation, file)
		}
	}
}
