// Package settings defines the settings of a roqd, and validates them. Package config reads them, and package plan
// works out what they come to on a given machine.
package settings

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/address"
)

// Options are all of a roqd's settings. Start from [Defaults]; [Options.Settings] explains each.
type Options struct {
	Listen    string
	Advertise string
	GCM       string
	DataDir   string
	NoHost    bool
	Restore   string
	MovedFrom string

	// Security is the directory of the host's bundle.
	Security string
	Insecure bool

	// PortOffset is added to all the ports below.
	PortOffset   int
	LookupPort   int
	AdminPort    int
	TopologyPort int
	HostPort     int
	HTTPPort     int
	GatewayPort  int
	PlainPorts   PortRange

	DiskReserve    int64
	FoundAfter     time.Duration
	RebuildAfter   time.Duration
	StatPeriod     time.Duration
	SlowSubscriber SlowPolicy
	MaxConnections int
	// MaxMemory is 0 for half of what the machine or the cgroup has.
	MaxMemory       int64
	MaxMessage      int64
	MaxRequest      int64
	MaxPending      int64
	MaxPendingTotal int64

	LogLevel  slog.Level
	LogFormat string
	HTTPHosts string
	Pprof     bool
}

// PortRange includes both its ends.
type PortRange struct{ First, Last int }

func (r PortRange) String() string { return fmt.Sprintf("%d-%d", r.First, r.Last) }

// SlowPolicy says what happens when a subscriber's buffer is full.
type SlowPolicy string

// The policies.
const (
	Pace SlowPolicy = "pace" // slow the publishers, while the subscriber still reads
	Drop SlowPolicy = "drop" // drop the subscriber's messages
)

// Defaults returns the options of a whole cluster on 127.0.0.1.
func Defaults() Options {
	limits := server.DefaultLimits()
	return Options{
		Listen:          "127.0.0.1",
		LookupPort:      address.LookupPort,
		AdminPort:       5003,
		TopologyPort:    5005,
		HostPort:        address.HostPort,
		HTTPPort:        5080,
		GatewayPort:     5200,
		PlainPorts:      PortRange{5500, 7999},
		FoundAfter:      time.Second,
		DiskReserve:     256 << 20,
		RebuildAfter:    time.Minute,
		StatPeriod:      time.Minute,
		SlowSubscriber:  Pace,
		MaxConnections:  limits.Connections,
		MaxMessage:      int64(limits.Message),
		MaxRequest:      int64(limits.Request),
		MaxPending:      limits.PendingPerPeer,
		MaxPendingTotal: limits.PendingTotal,
		LogLevel:        slog.LevelInfo,
		LogFormat:       LogText,
	}
}

// HostName returns the name by which the cluster knows this node's host.
func (o Options) HostName() string {
	return address.HostName(o.Advertised(), o.HostPort+o.PortOffset)
}

// URL returns the address of the node's HTTP port, without a final slash.
func (o Options) URL() string {
	scheme := "http://"
	if o.Security != "" {
		scheme = "https://"
	}
	return scheme + address.Join(o.Advertised(), o.HTTPPort+o.PortOffset)
}

// Advertised returns the address at which others reach this machine.
func (o Options) Advertised() string { return cmp.Or(o.Advertise, o.Listen) }

// Shifted returns the same options, with the offset added to the ports.
func (o Options) Shifted() Options {
	for _, port := range []*int{&o.LookupPort, &o.AdminPort, &o.TopologyPort, &o.HostPort, &o.HTTPPort, &o.GatewayPort, &o.PlainPorts.First, &o.PlainPorts.Last} {
		*port += o.PortOffset
	}
	o.PortOffset = 0
	return o
}

// GCMAddresses returns the "host:port" of the GCMs' lookup ports, in sorted order.
func (o Options) GCMAddresses() ([]string, error) {
	const most = 7
	lookupPort := o.LookupPort + o.PortOffset
	if o.GCM == "" {
		return []string{address.Join(o.Advertised(), lookupPort)}, nil
	}
	gcms, err := address.ParseGCMs(o.GCM, lookupPort)
	if err != nil {
		return nil, fmt.Errorf("--gcm: %w", err)
	}
	slices.Sort(gcms)
	gcms = slices.Compact(gcms)
	if len(gcms) > most {
		return nil, fmt.Errorf("--gcm lists %d GCMs: use one, three or five, and at most %d", len(gcms), most)
	}
	return gcms, nil
}

// The values of Options.LogFormat.
const (
	LogText = "text"
	LogJSON = "json"
)
