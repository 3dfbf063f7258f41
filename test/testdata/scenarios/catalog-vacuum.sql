-- Catalog pages are pruned, frozen, cut off and used again, with checkpoints between, so that they come back as
-- page images and the same position holds one row after another.
create table keep (id int primary key, v0 text);
create procedure churn(prefix text) language plpgsql as $$ begin
  for n in 1..60 loop
    execute format('create table %s%s (id int primary key, a text, b text, c text)', prefix, n);
    execute format('insert into %s%s values (%2$s, %L)', prefix, n, prefix);
  end loop;
  for n in 1..60 loop execute format('drop table %s%s', prefix, n); end loop;
end $$;
call churn('first');
alter table keep rename v0 to v1;
\release
vacuum pg_class, pg_attribute, pg_type, pg_index;
checkpoint;
alter table keep rename v1 to v2;
insert into keep values (1, 'one');
call churn('second');
begin;
call churn('undone');
alter table keep rename v2 to undone;
rollback;
\release
vacuum (freeze, analyze);
alter table keep rename v2 to v3;
-- These change pg_class in place, and the next update is logged as a difference from that.
create index on keep (v3);
analyze keep;
alter table keep rename to kept;
checkpoint;
-- Only sets hint bits, which with checksums logs the page.
select count(*) from pg_class, lateral (select from pg_attribute where attrelid = pg_class.oid limit 1) a;
do $$ begin
  for n in 3..200 loop
    execute format('alter table kept rename v%s to v%s', n, n + 1);
    insert into kept values (n, 'renamed');
    commit;
  end loop;
end $$;
grant select (id) on kept to public;
alter table kept set (fillfactor = 50), alter id set statistics 5;
update kept set id = 2 where id = 1;
