-- A row has the labels that its enum had when the row was written.
create type phase as enum ('new', 'full');
create type vacant as enum ();
create table moon (id int primary key, now phase, seen phase[], never vacant);
\session b
begin;
insert into moon values (1, 'new', '{new}');
\session a
alter type phase add value 'first quarter' before 'full';
alter type phase rename value 'new' to 'dark';
-- Not the renamed label: the server would cache it, and print it for row 1 too.
insert into moon values (2, 'first quarter', '{full}');
\session b
lock moon in row share mode;
insert into moon values (3, 'dark', '{dark,"first quarter"}');
commit;
\session a
begin;
alter type phase rename value 'full' to 'null';
update moon set now = 'null', seen = '{"null",null}' where id = 2;
savepoint s;
alter type phase rename value 'null' to 'lost';
rollback to s;
alter type phase rename value 'dark' to 'full';
update moon set id = -id;
commit;
-- Halving the gap between two labels again and again makes the server number them all anew.
do $$ begin
  for n in 1..30 loop execute format('alter type phase add value %L after %L', 'sliver ' || n, 'full'); end loop;
end $$;
insert into moon values (4, 'sliver 30', enum_range(null::phase));
alter type phase rename to old_phase;
create type phase as enum ('full');
alter table moon add other phase;
insert into moon values (5, 'full', null, null, 'full');
drop type old_phase cascade;
insert into moon (id, other) values (6, 'full');
