package daemon

import "github.com/roq-go/roq/internal/daemon/settings"

// Options is [settings.Options].
type Options = settings.Options

// PortRange is [settings.PortRange].
type PortRange = settings.PortRange

// SlowPolicy is [settings.SlowPolicy].
type SlowPolicy = settings.SlowPolicy

// These names belong to package settings.
const (
	Pace = settings.Pace
	Drop = settings.Drop
)

// Defaults is [settings.Defaults].
func Defaults() Options { return settings.Defaults() }
