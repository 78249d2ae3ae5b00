package surface

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Commands describes cmd and all below it: their arguments, aliases and flags.
func Commands(cmd *cobra.Command) []string {
	path := cmd.CommandPath()
	lines := []string{path + strings.TrimPrefix(cmd.Use, cmd.Name())}
	for _, alias := range cmd.Aliases {
		lines = append(lines, path+" alias "+alias)
	}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		lines = append(lines, fmt.Sprintf("%s --%s %s default %q", path, flag.Name, flag.Value.Type(), flag.DefValue))
		if flag.Shorthand != "" { // a line of its own, since gaining one is no break
			lines = append(lines, fmt.Sprintf("%s --%s short -%s", path, flag.Name, flag.Shorthand))
		}
	})
	for _, child := range cmd.Commands() {
		lines = append(lines, Commands(child)...)
	}
	return lines
}

// JSON describes the documents of value's type: each field's path as jq writes it, its type, and
// whether it may be left out. Each line starts with label. A nil value has no lines.
func JSON(label string, value any) []string {
	if value == nil {
		return nil
	}
	return jsonValue(label+" ", reflect.TypeOf(value), "")
}

func jsonValue(path string, t reflect.Type, note string) []string {
	line := func(kind string) []string { return []string{strings.TrimSpace(path) + " " + kind + note} }
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return jsonValue(path, t.Elem(), note)
	case t == reflect.TypeFor[time.Time]():
		return line("time")
	case t == reflect.TypeFor[[]byte]():
		return line("base64")
	case kind == reflect.Slice:
		return append(line("array"), jsonValue(path+"[]", t.Elem(), "")...)
	case kind == reflect.Map:
		return append(line("object"), jsonValue(path+".*", t.Elem(), "")...)
	case kind == reflect.Struct:
		return append(line("object"), jsonFields(path, t)...)
	case reflect.Zero(t).CanInt(), reflect.Zero(t).CanUint():
		return line("integer")
	case reflect.Zero(t).CanFloat():
		return line("number")
	default:
		return line(kind.String())
	}
}

func jsonFields(path string, t reflect.Type) (lines []string) {
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		note := ""
		if strings.Contains(options, "omit") {
			note = " optional"
		}
		switch {
		case field.Anonymous && name == "":
			lines = append(lines, jsonFields(path, field.Type)...)
		case field.IsExported() && name != "-":
			lines = append(lines, jsonValue(path+"."+cmp.Or(name, field.Name), field.Type, note)...)
		}
	}
	return lines
}
