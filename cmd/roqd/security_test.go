package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/daemon/settings"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/security/pki"
	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/internal/transport/address"
)

// securedOptions also returns the directory that holds the bundles "first", which is in use, and "second".
func securedOptions(t *testing.T) (o settings.Options, dir string) {
	t.Helper()
	o, dir = testkit.NodeOptions(t), filepath.Join(t.TempDir(), "security")
	must(t, pki.Init(dir, pki.Options{Hosts: []string{"first", "second"}}))
	o.Security = filepath.Join(dir, "first")
	return o, dir
}

func wantWayOut(t *testing.T, p *testkit.Process, cause string) {
	t.Helper()
	wantExit(t, p, exitMisused)
	lines := strings.Split(strings.TrimSuffix(p.Stderr(), "\n"), "\n")
	if len(lines) != 2 || !strings.Contains(lines[0], cause) || !strings.Contains(lines[1], "--security") || !strings.Contains(lines[1], "--insecure") {
		t.Errorf("stderr has %q; want a line with %q, and one with both flags", lines, cause)
	}
}

func TestAReachableRoqdDoesNotStartOpen(t *testing.T) {
	t.Parallel()
	hosts := filepath.Join(t.TempDir(), "hosts")
	must(t, os.WriteFile(hosts, []byte("192.0.2.1 mq.test\n"), 0o600))
	// The namespace lacks 192.0.2.1, so an attempt to bind that would end in another error.
	for _, listen := range []string{"0.0.0.0", "::", "192.0.2.1", "mq.test"} {
		data := filepath.Join(t.TempDir(), "data")
		wantWayOut(t, spawnIsolatedAfter(t, "mount --bind '"+hosts+"' /etc/hosts", "--listen", listen, "--data-dir", data), "--listen "+listen)
		if _, err := os.Stat(data); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("--listen %s has touched the data directory: %v", listen, err)
		}
	}
	wantWayOut(t, spawnIsolated(t, "", "--listen=0.0.0.0", "--check"), "--listen 0.0.0.0")

	o, _ := securedOptions(t)
	for flag, want := range map[string]string{"--security=" + o.Security: "https://192.0.2.1:5080", "--insecure": "http://192.0.2.1:5080"} {
		p := spawnIsolated(t, "192.0.2.1", "--listen=0.0.0.0", flag)
		awaitLog(t, p, "dashboard="+want)
		if warnings := strings.Count(p.Stderr(), "running with --insecure"); warnings != strings.Count(flag, "--insecure") {
			t.Errorf("%s is warned of %d times", flag, warnings)
		}
	}
}

func TestMistakesWithSecurity(t *testing.T) {
	t.Parallel()
	o, dir := securedOptions(t)
	wantExit(t, spawn(t, o.Args(), "ROQ_INSECURE=true"), exitMisused, "ROQ_INSECURE", "contradict")
	o.Security = dir
	wantExit(t, spawn(t, o.Args()), exitFailed, auth.CertFile, "one host's directory")
}

func TestSecuredDataDoesNotComeUpOpen(t *testing.T) {
	t.Parallel()
	o, _ := securedOptions(t)
	run := func() {
		p := spawn(t, o.Args())
		awaitLog(t, p, "a host has connected")
		p.Signal(syscall.SIGTERM)
		wantExit(t, p, 0)
	}
	run()
	o.Security = ""
	wantWayOut(t, spawn(t, o.Args()), o.DataDir)
	o.Insecure = true
	run()
}

func TestSIGHUPWithoutSecurityDoesNoHarm(t *testing.T) {
	t.Parallel()
	cluster := testkit.Start(t, testkit.Options{Processes: true})
	n := cluster.Node(0)
	n.Reload()
	testkit.Eventually(t, "roqd has answered", func() bool { return strings.Contains(n.Log(), "nothing to reload") })
	must(t, cluster.Client().CreateQueue(t.Context(), client.QueueConfig{Name: "q"}))
}

func TestSIGHUPReloadsTheBundle(t *testing.T) {
	t.Parallel()
	o, dir := securedOptions(t)
	p := spawn(t, o.Args())
	awaitLog(t, p, "a host has connected")
	admin, err := auth.LoadCredentials(filepath.Join(dir, pki.AdminFile))
	must(t, err)
	c, err := client.ConnectAs(t.Context(), lookupAddr(o), (*client.Credentials)(admin))
	must(t, err)
	defer c.Close()
	wantCertificate := func(host string) (shown *x509.Certificate) {
		t.Helper()
		for _, port := range []int{o.HTTPPort, o.AdminPort, o.HostPort} {
			conn, err := tls.Dial("tcp", address.Join(o.Listen, port), admin.TLS())
			must(t, err)
			if shown = conn.ConnectionState().PeerCertificates[0]; shown.Subject.CommonName != host {
				t.Errorf("port %d shows the certificate of %s; want that of %s", port, shown.Subject.CommonName, host)
			}
			conn.Close()
		}
		must(t, c.CreateQueue(t.Context(), client.QueueConfig{Name: host}))
		return shown
	}
	replace := func(name string) {
		must(t, os.Rename(filepath.Join(dir, "second", name), filepath.Join(o.Security, name)))
		p.Signal(syscall.SIGHUP)
	}

	replace(auth.CertFile) // which the old key does not fit
	awaitLog(t, p, "keeping the old one")
	wantCertificate("first")
	if strings.Contains(p.Stderr(), "chmod") {
		t.Error("private files were warned of")
	}
	must(t, os.Chmod(filepath.Join(dir, "second", auth.KeyFile), 0o644))
	replace(auth.KeyFile)
	awaitLog(t, p, "reloaded the bundle")
	awaitLog(t, p, "chmod 600")
	expiry := strconv.FormatFloat(float64(wantCertificate("second").NotAfter.Unix()), 'g', -1, 64)
	if want := "\nroq_certificate_expiry_timestamp_seconds " + expiry + "\n"; !strings.Contains(scrape(t, o, admin), want) {
		t.Errorf("the metrics lack %q", want)
	}
}

func scrape(t *testing.T, o settings.Options, as *auth.Credentials) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, o.URL()+"/metrics", nil)
	must(t, err)
	request.SetBasicAuth(as.Login())
	reply, err := (&http.Transport{TLSClientConfig: as.TLS(), DisableKeepAlives: true}).RoundTrip(request)
	must(t, err)
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	must(t, err)
	return string(page)
}
