-- A speculative row counts only once it is confirmed.
create or replace function noise(seed int, size int) returns text language sql immutable
  return (select left(string_agg(md5(seed || ':' || n), ''), size) from generate_series(0, size / 32) n);
create table stock (sku int not null, count int, sheet text);
-- This index is filled first, so a negative count waits between its heap insert and the check of its key.
create function gate(count int) returns int language plpgsql immutable as $$ begin
  if count < 0 then perform pg_advisory_xact_lock_shared(1); end if;
  return 0;
end $$;
create index on stock (gate(count));
alter table stock add primary key (sku);
insert into stock values (1, 1, noise(1, 5000)), (2, 2, null) on conflict do nothing;
insert into stock values (2, 0, noise(2, 5000)), (3, 3, null) on conflict do nothing;
insert into stock values (1, 10, null), (4, 4, noise(4, 5000)) on conflict (sku) do update set count = excluded.count;
insert into stock values (1, 0, null) on conflict (sku) do update set count = 0 where false;
\session rival
select pg_advisory_lock(1);
\session a
begin;
\blocks
insert into stock values (5, -1, noise(5, 5000)), (6, 6, noise(6, 5000)) on conflict (sku) do update set count = 55;
\session rival
insert into stock values (5, 5, 'got there first');
checkpoint;
select pg_advisory_unlock(1);
\session a
commit;
-- A withdrawn row is all that this transaction writes.
\session rival
select pg_advisory_lock(1);
\session a
\blocks
insert into stock values (7, -1, noise(7, 5000)) on conflict do nothing;
\session rival
insert into stock values (7, 7, 'again');
select pg_advisory_unlock(1);
\session a
-- This one is neither confirmed nor withdrawn: its subtransaction fails in between.
create unique index on stock (count);
begin;
savepoint s;
\fails
insert into stock values (8, 7, noise(8, 5000)) on conflict (sku) do nothing;
rollback to s;
insert into stock values (9, 9, noise(9, 5000));
commit;
merge into stock using (values (1, null), (2, 20), (10, 100)) as fresh (sku, count) on stock.sku = fresh.sku
  when matched and fresh.count is null then delete
  when matched then update set count = fresh.count
  when not matched then insert values (fresh.sku, fresh.count);
