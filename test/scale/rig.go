package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/security/pki"
	"github.com/roq-go/roq/internal/transport/address"
)

const (
	loopback = "127.0.0.1"
	// patience bounds every wait. It is long, since other work may starve the machine.
	patience = 2 * time.Minute
)

// rig is the cluster of one run, and all that must be undone after it.
type rig struct {
	program string
	dir     string
	hosts   []*roqd
	http    *http.Client
	// admin is nil without security.
	admin *client.Credentials
	undo  []func() error // to be called in reverse
}

// withRig gives use a rig without hosts. After a failure it shows the end of each host's log.
func withRig(program string, use func(*rig) error) error {
	dir, err := os.MkdirTemp("", "roq-scale-")
	if err != nil {
		return err
	}
	r := &rig{program: program, dir: dir, http: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
	if err = use(r); err != nil {
		for _, host := range r.hosts {
			host.showLog()
		}
	}
	for _, undo := range slices.Backward(r.undo) {
		err = errors.Join(err, undo())
	}
	return errors.Join(err, os.RemoveAll(dir))
}

// atEnd has undo called when the run is over, while the hosts that were started before still run.
func (r *rig) atEnd(undo func() error) { r.undo = append(r.undo, undo) }

// secure makes the hosts that start later ask for TLS and a login.
func (r *rig) secure() (err error) {
	if err := pki.Init(r.securityDir(), pki.Options{Hosts: []string{loopback}}); err != nil {
		return err
	}
	if r.admin, err = client.LoadCredentials(filepath.Join(r.securityDir(), pki.AdminFile)); err != nil {
		return err
	}
	r.http.Transport = &http.Transport{DisableKeepAlives: true, TLSClientConfig: (*auth.Credentials)(r.admin).TLS()}
	return nil
}

func (r *rig) securityDir() string { return filepath.Join(r.dir, "security") }

// start adds a host, and returns when it is ready. The first also runs the GCM.
func (r *rig) start(ctx context.Context, flags ...string) (*roqd, error) {
	first, err := r.claimPorts()
	if err != nil {
		return nil, err
	}
	d := &roqd{rig: r, firstPort: first, dataDir: filepath.Join(r.dir, strconv.Itoa(first))}
	r.hosts = append(r.hosts, d)
	d.args = []string{"--data-dir", d.dataDir, "--gcm", r.hosts[0].addr(lookupPort), "--pprof",
		"--plain-ports", fmt.Sprintf("%d-%d", first+firstPlainPort, first+portsPerHost-1)}
	for name, port := range map[string]int{
		"lookup": lookupPort, "admin": adminPort, "topology": topologyPort, "host": hostPort, "http": httpPort, "gateway": gatewayPort,
	} {
		d.args = append(d.args, fmt.Sprintf("--%s-port=%d", name, first+port))
	}
	if r.admin != nil {
		d.args = append(d.args, "--security", filepath.Join(r.securityDir(), loopback))
	}
	d.args = append(d.args, flags...)
	r.atEnd(d.kill)
	return d, d.launch(ctx)
}

// claimPorts holds the first port of a free run, which keeps other rigs out of it. The runs lie
// below the ports that the tests use.
func (r *rig) claimPorts() (first int, err error) {
	const lowest, runs = 8000, 15
	for _, i := range rand.Perm(runs) {
		var claim net.Listener
		first = lowest + i*portsPerHost
		if claim, err = net.Listen("tcp", address.Join(loopback, first)); err == nil {
			r.atEnd(claim.Close)
			return first, nil
		}
	}
	return 0, fmt.Errorf("no run of ports from %d on is free: %w", lowest, err)
}

// connect returns an admin's client, which is closed at the end.
func (r *rig) connect(ctx context.Context) (*client.Client, error) {
	c, err := client.ConnectAs(ctx, r.hosts[0].addr(lookupPort), r.admin)
	if err == nil {
		r.atEnd(c.Close)
	}
	return c, err
}

// await calls check until it returns nil, and else returns its last error.
func await(ctx context.Context, what string, check func() error) error {
	for deadline := time.Now().Add(patience); ; {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) || pause(ctx, 20*time.Millisecond) != nil {
			return fmt.Errorf("waiting until %s: %w", what, err)
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
