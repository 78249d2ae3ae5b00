package daemon

import "github.com/roq-go/roq/internal/daemon/settings"

// These names belong to package settings.
type (
	Options    = settings.Options
	PortRange  = settings.PortRange
	SlowPolicy = settings.SlowPolicy
)

// These names belong to package settings.
const (
	Pace = settings.Pace
	Drop = settings.Drop
)

// Defaults is [settings.Defaults].
func Defaults() Options { return settings.Defaults() }
