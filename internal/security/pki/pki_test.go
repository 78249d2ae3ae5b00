package pki_test

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/security/pki"
)

const cluster = "roq.example.com"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

func initDir(t *testing.T, o pki.Options) (string, *pki.Directory) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "secrets")
	o.Name = cluster
	must(t, pki.Init(dir, o))
	d, err := pki.Open(dir, o.CAKey)
	must(t, err)
	return dir, d
}

// contents returns all that is below dir, and checks that it is private.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		must(t, err)
		want, data := fs.ModeDir|0o700, []byte(nil)
		if !info.IsDir() {
			want = 0o600
			data, err = os.ReadFile(path)
		}
		if info.Mode() != want {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		all[strings.TrimPrefix(path, dir+"/")] = string(data)
		return err
	}))
	return all
}

func firstBlock(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	block, _ := pem.Decode(data)
	return block.Bytes
}

// opened returns the certificate of a bundle that a host accepts.
func opened(t *testing.T, dir, host string) *x509.Certificate {
	t.Helper()
	_, err := auth.OpenGate(filepath.Join(dir, host))
	must(t, err)
	certificate, err := x509.ParseCertificate(firstBlock(t, dir, host, auth.CertFile))
	must(t, err)
	return certificate
}

func TestCertificatesNameTheClusterAndTheirHost(t *testing.T) {
	t.Parallel()
	for host, want := range map[string]string{
		"10.0.0.1":           "[] [10.0.0.1]",
		" 10.0.0.1:5200 ":    "[] [10.0.0.1]",
		"A.example.com:5200": "[a.example.com] []",
		"2001:db8::1":        "[] [2001:db8::1]",
		"[2001:db8::1]":      "[] [2001:db8::1]",
		"[2001:db8::1]:5200": "[] [2001:db8::1]",
		"localhost":          "[localhost] [127.0.0.1]",
		"127.0.0.1":          "[localhost] [127.0.0.1]",
		cluster:              "[] []",
	} {
		dir, _ := initDir(t, pki.Options{Hosts: []string{host}})
		c := opened(t, dir, strings.TrimSpace(host))
		if got := fmt.Sprint(c.DNSNames[1:], c.IPAddresses); got != want || c.DNSNames[0] != cluster {
			t.Errorf("%q: got %s and %s, want %s", host, c.DNSNames[0], got, want)
		}
	}
}

func TestBadInputWritesNothing(t *testing.T) {
	t.Parallel()
	refuse := func(o pki.Options, part string) {
		dir := filepath.Join(t.TempDir(), "secrets")
		wantError(t, pki.Init(dir, o), part)
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%+v left the directory", o)
		}
	}
	for _, host := range []string{
		"", ".", "..", "../a", "a/b", `a\b`, "a b", "-a", "*.a", ".staging", "ca.pem", "CA.key", "cluster.json", "admin.creds",
		"a:0", "a:65536", "a:../b", ":5100", "[a]", "fe80::1%../a", "0.0.0.0", "10.0.0.256",
	} {
		refuse(pki.Options{Hosts: []string{"good", host}}, "invalid host")
	}
	refuse(pki.Options{Hosts: []string{"a", " A"}}, "twice")
	refuse(pki.Options{Hosts: []string{"::1", "[0::1]"}}, "twice")
	for _, name := range []string{"*.example.com", "10.0.0.1", "localhost", "a b"} {
		refuse(pki.Options{Name: name}, "invalid cluster name")
	}
	refuse(pki.Options{CAKey: "ca.key"}, "--ca-cert")
	refuse(pki.Options{Hosts: []string{"good", strings.Repeat("a.", 126) + "a:5200"}}, "too long") // fails while writing
}

func TestABundleHoldsNeitherTheCAsKeyNorTheAdminsSecrets(t *testing.T) {
	t.Parallel()
	dir, _ := initDir(t, pki.Options{Hosts: []string{"a", "b"}})
	var admin auth.CredentialsFile
	must(t, auth.ReadJSON(filepath.Join(dir, pki.AdminFile), &admin))
	all := contents(t, dir)
	bundle := contents(t, filepath.Join(dir, "a"))
	for name, text := range bundle {
		for _, secret := range []string{admin.Secret, admin.CurveSecretKey, all["ca.key"], all["b/host.key"]} {
			if strings.Contains(text, secret) {
				t.Errorf("%s holds %q", name, secret)
			}
		}
	}
	if len(bundle) != 5 {
		t.Errorf("got %d entries, want the directory and its four files", len(bundle))
	}
}

func TestNothingIsOverwritten(t *testing.T) {
	t.Parallel()
	dir, d := initDir(t, pki.Options{Hosts: []string{"b"}})
	before := contents(t, dir)
	wantError(t, pki.Init(dir, pki.Options{Hosts: []string{"a"}}), "never overwritten")
	wantError(t, d.Add("a", "b"), "never overwritten")
	wantError(t, pki.WriteCredentials(filepath.Join(dir, pki.AdminFile), auth.CredentialsFile{}), "never overwritten")
	wantError(t, d.Renew("b", "c"), "no bundle for c")
	if !maps.Equal(before, contents(t, dir)) {
		t.Error("the directory has changed")
	}
	must(t, d.Add("a"))
	opened(t, dir, "a")
}

func TestAHostCanReloadAtAnyMomentOfARenewal(t *testing.T) {
	t.Parallel()
	dir, d := initDir(t, pki.Options{Hosts: []string{"a"}})
	before := opened(t, dir, "a")
	gate, err := auth.OpenGate(filepath.Join(dir, "a"))
	must(t, err)
	var renewer sync.WaitGroup
	defer renewer.Wait()
	done := make(chan error, 1)
	renewer.Go(func() { done <- errors.Join(d.Renew("a"), d.Renew("a"), d.Renew("a")) })
	for len(done) == 0 {
		must(t, gate.Reload())
	}
	must(t, <-done)
	if after := opened(t, dir, "a"); after.Equal(before) || !bytes.Equal(after.RawSubjectPublicKeyInfo, before.RawSubjectPublicKeyInfo) {
		t.Error("want a new certificate for the same key")
	}
	contents(t, dir)
}
