package postgres

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walfeed/walfeed/sinks"
)

const (
	stateNoPrivilege    = "42501"
	stateLockTimeout    = "55P03"
	stateUnsafeNewLabel = "55P04"
)

// schemaClasses are the classes of SQLSTATE that come of the target's definitions, limits or functions.
var schemaClasses = []string{"09", "0A", "21", "27", "2F", "38", "39", "3F", "42", "44", "54", "P0"}

// failed is an error from the target, with what the sink was doing.
type failed struct {
	doing string
	cause error
}

func (f *failed) Unwrap() error { return f.cause }

// Error leaves out the server's detail and any quoted value, since the status shows it to anyone.
func (f *failed) Error() string {
	var refusal *pgconn.PgError
	if !errors.As(f.cause, &refusal) {
		return fmt.Sprintf("%s: %v", f.doing, f.cause)
	}
	message := refusal.Message
	if before, _, quotes := strings.Cut(message, `"`); quotes && strings.HasPrefix(refusal.Code, "22") {
		message = before + "…"
	}
	if strings.HasPrefix(refusal.Code, "2B") || refusal.Code == "0A000" { // these name the objects in the way
		message = strings.TrimSuffix(message+": "+strings.ReplaceAll(refusal.Detail, "\n", "; "), ": ")
	}
	return fmt.Sprintf("%s: %s (SQLSTATE %s)", f.doing, message, refusal.Code)
}

func sqlState(err error) string {
	var refusal *pgconn.PgError
	if errors.As(err, &refusal) {
		return refusal.Code
	}
	return ""
}

// classify marks the errors that the same events would meet again, and adds the remedy.
func classify(err error) error {
	state := sqlState(err)
	if len(state) != len(stateNoPrivilege) {
		return err
	}
	var remedy string
	switch class := state[:2]; {
	case state == stateNoPrivilege:
		remedy = "make the sink's role the owner in the target, or grant it the privilege"
	case class == "22":
		remedy = "give the target's column a type that takes the source's values; the target's log has the value"
	case class == "23":
		remedy = "remove the constraint or the conflicting row in the target, whose log has the row"
	case class == "2B":
		remedy = "drop what depends on it in the target"
	case state == "55000", state == stateUnsafeNewLabel, slices.Contains(schemaClasses, class):
		remedy = "make the target's schema agree with the source's"
	default:
		return err
	}
	return sinks.Reject(fmt.Errorf("%w: %s", err, remedy))
}

func reject(format string, args ...any) error { return sinks.Reject(fmt.Errorf(format, args...)) }
