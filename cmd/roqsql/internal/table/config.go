package table

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
)

// ErrSetup marks an error that trying again will not cure.
var ErrSetup = errors.New("cannot use the database")

func setupError(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrSetup, fmt.Errorf(format, args...))
}

// Config names a table and its columns. Key, Result and Templates may be empty.
type Config struct {
	URL                     string
	Name                    string
	ID, Key, Status, Result string
	Templates               string
	Log                     *slog.Logger
}

// column describes one column. Its kind is the name of its type, without a length.
type column struct {
	name, kind      string
	notNull, unique bool
	// declared is the type with its length, and preset the default as SQL, if that is not NULL.
	declared, preset string
}

// relation describes a table. It has no columns if it does not exist.
type relation struct {
	schema, name string
	columns      []column
	isView       bool
}

// path returns the table's quoted name.
func (r relation) path() string {
	if r.schema == "" {
		return quote(r.name)
	}
	return quote(r.schema) + "." + quote(r.name)
}

func (r relation) column(name string) (column, bool) {
	i := slices.IndexFunc(r.columns, func(c column) bool { return c.name == name })
	if i < 0 {
		return column{}, false
	}
	return r.columns[i], true
}

func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// textColumns returns the named columns other than the ID.
func (c Config) textColumns() []string {
	return slices.DeleteFunc([]string{c.Key, c.Status, c.Result}, func(name string) bool { return name == "" })
}

// statuses returns those that roqsql writes.
func (c Config) statuses() []string {
	if c.Result == "" {
		return []string{"queued", Sent, Failed}
	}
	return []string{"queued", Done, Failed}
}

// checkRows says what r lacks to serve as the table of rows. A new table's ID would be of type serial.
func (c Config) checkRows(r relation, serial string) error {
	if len(r.columns) == 0 {
		definitions := []string{quote(c.ID) + " " + serial}
		for _, name := range c.textColumns() {
			if name != c.ID {
				definitions = append(definitions, quote(name)+" text")
			}
		}
		return setupError("there is no table %s. Create it with:\n  CREATE TABLE %s (%s);", r.path(), r.path(), strings.Join(definitions, ", "))
	}
	if r.isView {
		return setupError("%s is a view: give --table the table that has its rows", r.path())
	}
	id, found := r.column(c.ID)
	if !found {
		return setupError("table %s has no column %s. Name another with --id-column, or add it with:\n  ALTER TABLE %[1]s ADD COLUMN %[2]s %s;",
			r.path(), quote(c.ID), serial)
	}
	if !id.unique {
		return setupError("column %s of table %s is not unique. Make it so with:\n  CREATE UNIQUE INDEX %s ON %[2]s (%[1]s);",
			quote(c.ID), r.path(), quote(r.name+"_"+c.ID+"_key"))
	}
	if err := checkColumns(r, c.textColumns()...); err != nil {
		return err
	}
	for _, name := range []string{c.Status, c.Result} {
		if found, _ := r.column(name); found.notNull {
			return setupError("column %s of table %s must allow NULL. Change it with:\n  ALTER TABLE %[2]s ALTER COLUMN %[1]s DROP NOT NULL;", quote(name), r.path())
		}
	}
	return nil
}

func checkTemplates(r relation) error {
	if len(r.columns) == 0 {
		return setupError("there is no table %s. Create it with:\n  CREATE TABLE %[1]s (name text PRIMARY KEY, body text NOT NULL);", r.path())
	}
	return checkColumns(r, "name", "body")
}

func checkColumns(r relation, names ...string) error {
	var missing []string
	var fixes strings.Builder
	for _, name := range names {
		if _, found := r.column(name); !found {
			missing = append(missing, quote(name))
			fmt.Fprintf(&fixes, "\n  ALTER TABLE %s ADD COLUMN %s text;", r.path(), quote(name))
		}
	}
	if missing == nil {
		return nil
	}
	return setupError("table %s has no column %s. Add what is missing with:%s", r.path(), strings.Join(missing, " or "), fixes.String())
}
