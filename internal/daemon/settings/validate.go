package settings

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/units"
)

var (
	// ErrInvalid is wrapped by the errors of a start that only other settings can cure.
	ErrInvalid = errors.New("bad settings")
	// ErrUnprotected is wrapped by the refusals to run without --security or --insecure. Their text has two
	// lines: the cause, and the remedy.
	ErrUnprotected = errors.New("refusing to run without security")
)

// settingError is an error that knows which settings caused it, so that a message can point at where they were given.
type settingError struct {
	error
	settings []string
}

func (r settingError) Unwrap() error { return r.error }

// Blame returns err, marked as caused by the named settings.
func Blame(err error, settings ...string) error { return settingError{err, settings} }

// Blamed returns the names of the settings that caused err, if it knows any.
func Blamed(err error) []string {
	blamed, _ := errors.AsType[settingError](err) // Any other error blames no setting.
	return blamed.settings
}

// Refuse says what is wrong with one setting. The format continues after the flag's name.
func Refuse(setting, format string, args ...any) error {
	return Blame(fmt.Errorf("--%s%w", setting, fmt.Errorf(format, args...)), setting)
}

// Validate names a setting that cannot work, or returns nil. It does no I/O.
func (o Options) Validate() error {
	switch err := cmp.Or(o.checkPorts(), o.checkAddresses(), o.checkLimits(), o.checkMemory()); {
	case err != nil:
		return err
	case o.LogFormat != LogText && o.LogFormat != LogJSON:
		return Refuse("log-format", " %q: want %s or %s", o.LogFormat, LogText, LogJSON)
	case o.Security != "" && o.Insecure:
		return Blame(errors.New("--security and --insecure contradict each other: give one"), "security", "insecure")
	}
	return nil
}

func (o Options) checkAddresses() error {
	if err := address.CheckMachine(o.Listen); err != nil {
		return Refuse("listen", " %q: %w, without a port or brackets", o.Listen, err)
	}
	if err := address.CheckMachine(o.Advertised()); err != nil {
		return Refuse("advertise", " %q: %w, without a port or brackets", o.Advertise, err)
	}
	if ip, err := netip.ParseAddr(o.Advertise); err == nil && ip.IsUnspecified() {
		return Refuse("advertise", " %s: nobody can dial that; give the address at which others reach this machine", o.Advertise)
	}
	if _, err := o.GCMAddresses(); err != nil {
		return Blame(err, "gcm")
	}
	return nil
}

func (o Options) checkPorts() error {
	inRange := func(flag string, port int) error {
		switch shifted := port + o.PortOffset; {
		case port < 1 || port > math.MaxUint16:
			return Refuse(flag, ": %d is no port; use 1 to 65535", port)
		case shifted < 1 || shifted > math.MaxUint16:
			return Blame(fmt.Errorf("--port-offset %d moves --%s from %d to %d; ports go from 1 to 65535",
				o.PortOffset, flag, port, shifted), "port-offset", flag)
		}
		return nil
	}
	flagOf := map[int]string{}
	single := func(flag string, port int) error {
		if other, taken := flagOf[port]; taken {
			return Blame(fmt.Errorf("--%s and --%s are both %d: give each its own port", other, flag, port), other, flag)
		}
		flagOf[port] = flag
		return inRange(flag, port)
	}
	if err := cmp.Or(
		single("lookup-port", o.LookupPort), single("admin-port", o.AdminPort),
		single("topology-port", o.TopologyPort), single("host-port", o.HostPort), single("http-port", o.HTTPPort),
		single("gateway-port", o.GatewayPort),
		inRange("plain-ports", o.PlainPorts.First), inRange("plain-ports", o.PlainPorts.Last),
	); err != nil {
		return err
	}
	if o.PlainPorts.Last-o.PlainPorts.First+1 < cluster.BlockSize {
		return Refuse("plain-ports", " %v has no room: each Monitor and each Exchange takes %d ports", o.PlainPorts, cluster.BlockSize)
	}
	return nil
}

func (o Options) checkLimits() error {
	const (
		shortestPeriod = 10 * time.Millisecond
		largestMessage = 1 << 30
		largestBuffer  = 1 << 40
	)
	switch {
	case o.StatPeriod < shortestPeriod:
		return Refuse("stat-period", " %v: want at least %v", o.StatPeriod, shortestPeriod)
	case o.RebuildAfter <= 0:
		return Refuse("rebuild-after", " %v: want more than 0", o.RebuildAfter)
	case o.SlowSubscriber != Pace && o.SlowSubscriber != Drop:
		return Refuse("slow-subscriber", " %q: want %s or %s", o.SlowSubscriber, Pace, Drop)
	case o.MaxConnections < 1:
		return Refuse("max-connections", ": want at least 1")
	}
	between := func(flag string, size, least, most int64) error {
		if size < least || size > most {
			return Refuse(flag, " %s: want %s to %s", units.FormatSize(size), units.FormatSize(least), units.FormatSize(most))
		}
		return nil
	}
	return cmp.Or(
		between("max-message", o.MaxMessage, 1, largestMessage),
		between("max-request", o.MaxRequest, 1<<10, largestMessage),
		between("max-pending", o.MaxPending, 1<<10, largestBuffer),
		between("max-pending-total", o.MaxPendingTotal, 1<<10, largestBuffer),
	)
}

func (o Options) checkMemory() error {
	if least := memory.Least(o.MaxMessage); o.MaxMemory != 0 && o.MaxMemory < least {
		return Blame(fmt.Errorf("--max-memory %s is too small for --max-message %s: each step on a message's way needs room for one; "+
			"give at least %s", units.FormatSize(o.MaxMemory), units.FormatSize(o.MaxMessage), units.FormatSize(units.CeilMiB(least))),
			"max-memory", "max-message")
	}
	return nil
}
