-- Catalog rows that are compressed, or have parts out of line, beside the columns that matter.
create or replace function noise(seed int, size int) returns text language sql immutable
  return (select left(string_agg(md5(seed || ':' || n), ''), size) from generate_series(0, size / 32) n);
do $$ begin
  execute (select 'create type many as enum (' || string_agg(quote_literal(md5(n::text)), ',') || ')' from generate_series(1, 3000) n);
  execute format('create domain wordy as text default %L', noise(1, 30000));
  execute (select format('create table broad (id int primary key, %s, check (coalesce(%s) is null))',
    string_agg('c' || n || ' bool', ','), string_agg('c' || n, ',' order by md5(n::text))) from generate_series(1, 1500) n);
  create table listed (id text primary key, m many, w wordy) partition by list (id);
  execute (select 'create table listed_all partition of listed for values in (''a'', ' || string_agg(quote_literal(md5(n::text)), ',') || ')'
    from generate_series(1, 60) n);
  execute format('create unique index on listed_all (id, (id || %L))', repeat('x', 1500));
  execute format('alter table listed add big text default %L', repeat('squeeze me ', 20000));
  execute format('alter table listed add mid text default %L', noise(3, 6000));
end $$;
insert into broad (id) values (1);
insert into listed (id, m) values ('a', md5('2999')::many);
alter table listed_all replica identity full;
alter domain wordy rename to talky;
alter table broad rename constraint broad_check to all_null;
alter table listed add more text[] default array_fill('again'::text, array[9000]);
alter table listed_all rename to listed_one;
grant select (more, ctid) on listed_one to public;
alter table listed_one alter more set (n_distinct = 1);
alter table listed rename more to most;
checkpoint;
alter table listed rename mid to middle;
update listed set m = md5('1')::many;
vacuum full pg_constraint, pg_proc, pg_type, pg_toast.pg_toast_1255;
alter table broad drop constraint all_null, drop c700;
update broad set c1 = true;
do $$ begin
  execute (select format('cluster pg_toast.%I using %1$s_index', relname) from pg_class
    where oid = (select reltoastrelid from pg_class where relname = 'listed_one'));
end $$;
update listed set w = noise(4, 9000);
delete from listed;
