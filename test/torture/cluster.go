package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/pki"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/test/faults"
)

const (
	// stopLimit bounds the wait for a host to stop.
	stopLimit = 45 * time.Second

	diskSuffix  = ".disk"
	dataDirName = "data"
)

// host is one machine. One goroutine starts and stops it.
type host struct {
	name      string // its IP address
	disk      string // where its file system is mounted
	dataDir   string
	logFile   string
	namespace string
	args      []string
	process   *os.Process
	ended     chan struct{}
	exit      error // set before ended is closed
}

func (h *host) Start() error {
	output, err := os.OpenFile(h.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer output.Close()
	cmd := exec.Command(h.args[0], h.args[1:]...)
	cmd.Env = []string{} // no ROQ_ variable of the caller's
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		return err
	}
	h.process, h.ended = cmd.Process, make(chan struct{})
	go func() {
		h.exit = cmd.Wait()
		close(h.ended)
	}()
	return nil
}

// CheckAlive fails if roqd has ended, which no fault excuses.
func (h *host) CheckAlive() error {
	select {
	case <-h.ended:
		return fmt.Errorf("roqd on %s has ended by itself (%v): see %s", h.name, h.exit, h.logFile) //nolint:errorlint // exit may be nil
	default:
		return nil
	}
}

func (h *host) signal(s syscall.Signal) error {
	if err := h.CheckAlive(); err != nil {
		return err
	}
	return h.process.Signal(s)
}

func (h *host) Kill() error {
	if err := h.signal(syscall.SIGKILL); err != nil {
		return err
	}
	<-h.ended
	return nil
}

type cluster struct {
	hosts []*host
	// admin is the user of every client. The cluster is secured, so that the faults strike TLS too.
	admin *client.Credentials
}

// startCluster leaves what it has started, if it fails, to the end of the run's namespaces.
func startCluster(roqd, dir string) (*cluster, error) {
	if err := makeBridge(); err != nil {
		return nil, err
	}
	c := &cluster{}
	var names []string
	for i := range faults.HostCount {
		name := fmt.Sprintf("10.77.0.%d", i+1)
		names = append(names, name)
		path := filepath.Join(dir, name)
		c.hosts = append(c.hosts, &host{
			name: name, disk: path + diskSuffix, dataDir: filepath.Join(path+diskSuffix, dataDirName),
			logFile: path + ".log", namespace: path + ".net",
		})
	}
	security := filepath.Join(dir, "security") // outside the data directories, which faults wipe
	err := pki.Init(security, pki.Options{Hosts: names})
	if err != nil {
		return nil, err
	}
	if c.admin, err = client.LoadCredentials(filepath.Join(security, pki.AdminFile)); err != nil {
		return nil, err
	}
	gcms := strings.Join(names[:faults.GCMCount], ",")
	for i, h := range c.hosts {
		h.args = h.inside(roqd, "--listen", h.name, "--gcm", gcms, "--data-dir", h.dataDir, "--rebuild-after", "2s",
			"--disk-reserve", fmt.Sprint(diskReserve), "--security", filepath.Join(security, h.name))
		if err := errors.Join(h.mountDisk(), h.plugIn(fmt.Sprint("host", i))); err != nil {
			return nil, err
		}
		if err := h.Start(); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Stop shuts all hosts down at once, and expects each to end cleanly.
func (c *cluster) Stop() error {
	var errs []error
	for _, h := range c.hosts {
		errs = append(errs, h.signal(syscall.SIGTERM))
	}
	for _, h := range c.hosts {
		select {
		case <-h.ended:
			if h.exit != nil {
				errs = append(errs, fmt.Errorf("roqd on %s: %w", h.name, h.exit))
			}
		case <-time.After(stopLimit):
			errs = append(errs, fmt.Errorf("roqd on %s does not stop", h.name), h.signal(syscall.SIGQUIT))
		}
	}
	for _, h := range c.hosts {
		errs = append(errs, syscall.Unmount(h.namespace, 0), os.Remove(h.namespace))
	}
	return errors.Join(errs...)
}

func (h *host) IP() string             { return h.name }
func (h *host) Freeze() error          { return h.signal(syscall.SIGSTOP) }
func (h *host) Thaw() error            { return h.signal(syscall.SIGCONT) }
func (h *host) Data() (vfs.FS, string) { return vfs.OS(), h.dataDir }

func (c *cluster) ClientConfig() client.Config { return client.Config{Credentials: c.admin} }

func (c *cluster) Hosts() (all []faults.Host) {
	for _, h := range c.hosts {
		all = append(all, h)
	}
	return all
}
